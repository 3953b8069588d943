"""The pool alone, and the quota that limits it."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT

from mkldnn_py.engine.quota import cores_in_quota

ENGINE = ROOT / "mkldnn_py/engine"


@pytest.mark.parametrize(("options", "jobs", "forks"), [([], 20_000, 100), (["-fsanitize=thread"], 4000, 0)])
def test_no_item_is_lost_or_run_twice(tmp_path, options, jobs, forks):
    sources = [Path(__file__).with_name("pool_stress.cpp"), *ENGINE.glob("threads/*.cpp")]
    env, program = {**os.environ, "LD_PRELOAD": ""}, tmp_path / "stress"
    command = ["c++", "-std=c++17", "-O1", "-fopenmp", *options, "-I", ENGINE, *sources, "-o", program]
    subprocess.run(command, check=True, env=env)
    # ThreadSanitizer cannot always find room among addresses that are random.
    command = ["setarch", "-R"] * bool(options) + [program, str(jobs), str(forks)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 100


V1 = "4:memory:/other\n3:cpu,cpuacct:/docker/1f\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/pod/a:b\n", {"pod/cpu.max": "250000 100000\n", "pod/a:b/cpu.max": "800000 100000\n"}, 3),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, None),
        ("", {}, None),
    ],
)
def test_the_quota_of_a_container(tmp_path, groups, files, cores):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores_in_quota(str(tmp_path)) == cores
