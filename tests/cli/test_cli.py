import json
import os
import pty
import subprocess
import sys
import warnings

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import ROOT, cli, normal, run, safetensors_contents

import mkldnn_py as mk


@pytest.fixture
def source(tmp_path, rng):
    tensors = {
        "conv.weight": normal(rng, 20, 16, 3, 3),
        "depthwise.weight": normal(rng, 24, 1, 3, 3).astype(np.float16),
        "video.weight": normal(rng, 8, 8, 3, 3, 3),
        "cls_token": normal(rng, 1, 1, 8),
        "mask": np.ones((1, 1, 2, 2), np.uint8),
        "steps": np.array(3),
    }
    save_file(tensors, tmp_path / "source.safetensors", {"format": "pt"})
    return tmp_path / "source.safetensors"


def test_pack_inspect_verify_unpack(source):
    packed, plain = source.with_name("packed"), source.with_name("plain")
    table = cli("pack", source, "-o", packed).stdout
    loaded = mk.load(packed)
    roles = {name: value.role for name, value in loaded.items() if isinstance(value, mk.Tensor)}
    assert {name: (role.origin, role.groups) for name, role in roles.items()} == {
        "conv.weight": ("guessed", 1),
        "depthwise.weight": ("guessed", 24),
        "video.weight": ("guessed", 1),
    }
    row = next(line.split() for line in table.splitlines() if line.startswith("conv.weight"))
    cost = loaded["conv.weight"].nbytes / (20 * 16 * 9 * 4) - 1
    assert row[:6] == ["conv.weight", "20x16x3x3", "float32", loaded["conv.weight"].layout, f"{cost:.0%}", "guessed"]
    assert "cls_token" in cli("inspect", packed).stdout
    assert json.loads(cli("inspect", packed, "--json").stdout)["tensors"]["steps"]["dtype"] == "int64"
    assert "6 tensors are intact and match" in cli("verify", packed, "--against", source).stdout
    cli("unpack", packed, "-o", plain)
    assert safetensors_contents(plain) == safetensors_contents(source)


def test_verify_finds_a_changed_source(source):
    mk.pack(source, source.with_name("packed"))
    data = bytearray(source.read_bytes())
    data[len(data) // 2] ^= 1
    source.write_bytes(data)
    assert (
        "'conv.weight' differs from the source in 1 of"
        in cli("verify", source.with_name("packed"), "--against", source, status=1).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "absent"], 1, "absent: No such file"),
        (["verify", __file__], 1, "not a safetensors file"),
        (["pack", __file__, "-o", "unwritten"], 1, "test_cli.py"),
        (["pack", __file__], 2, "--output"),
        (["frobnicate"], 2, "frobnicate"),
    ],
)
def test_errors_are_one_line(arguments, status, message):
    [line] = cli(*arguments, status=status).stderr.splitlines()
    assert message in line


def test_info():
    assert f"onednn: {mk.info()['onednn']}" in cli("info").stdout


def test_a_progress_bar_shows_on_a_terminal_only(source):
    arguments = ["pack", str(source), "-o", str(source.with_name("packed"))]
    assert cli(*arguments).stderr == ""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "mkldnn_py", *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True)
    assert b"Packing" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_the_demo_without_the_hub(tmp_path):
    shown = run(ROOT / "examples/demo.py", tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub")).stdout
    assert "cannot be reached" in shown
    assert "20 packed and 102 unchanged" in shown
    assert "122 tensors are intact and match" in shown


def test_inspect_says_what_would_repack_and_draws_the_blocks(tmp_path):
    weight = mk.reorder_conv2d_weight(np.ones((6, 16, 3, 3), np.float32))
    mk.save(tmp_path / "model", {"good": weight, "foreign": weight.to_layout("OIhw4i4o")})
    rows = json.loads(cli("inspect", tmp_path / "model", "--json").stdout)["tensors"]
    assert [row["runs_as_stored"] for row in rows.values()] == [True, False]
    shown = cli("inspect", tmp_path / "model", "--tensor", "foreign").stdout
    assert "would repack: it is stored as ABcd4b4a" in shown
    lines = [line.split() for line in shown.splitlines()]
    assert ["a", "out", "6", "8", "2", "x", "4"] in lines
    assert ["1", "4", "5", "6", "7", "580", "581", ".", "."] in lines
    assert "no tensor 'x'" in cli("inspect", tmp_path / "model", "--tensor", "x", status=1).stderr


def test_plan_and_pack_options(source):
    plan, packed = source.with_name("plan.json"), source.with_name("packed")
    assert "guessed" in cli("plan", source, "-o", plan, "--dtype", "s8", "--reduce-range", "--exclude", "v*").stdout
    assert "worst error" in cli("pack", source, "-o", packed, "--plan", plan).stdout
    loaded = mk.load(packed)
    assert np.abs(loaded["conv.weight"].to_dense()).max() == 63
    assert isinstance(loaded["video.weight"], np.ndarray)
    assert "--input-shape" in cli("pack", source, "-o", packed, "--input-shape", "big", status=1).stderr


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    mk.save(tmp_path / "model", {"gewichté重": np.ones(3)})
    assert r"gewicht\xe9\u91cd" in cli("inspect", tmp_path / "model", PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16", "s8"])
def test_inspect_tells_what_a_layer_then_does(tmp_path, dtype):
    mk.pack({"w": np.ones((32, 32, 3, 3), np.float32)}, tmp_path / "model", dtype=dtype)
    row = json.loads(cli("inspect", tmp_path / "model", "--json").stdout)["tensors"]["w"]
    assert "float32" in row["inputs"]
    for name, reason in row["inputs"].items():
        conv, before = mk.Conv(mk.load(tmp_path / "model")["w"], stride=1, padding=0, groups=1), mk.stats()
        with warnings.catch_warnings(action="ignore"):
            conv(np.ones((1, 32, 30, 30), mk.to_data_type(name).to_numpy()))
        assert mk.stats()["weight_repacks"] - before["weight_repacks"] == (reason is not None)
    assert row["runs_as_stored"] == (not any(row["inputs"].values()))
    assert ("would repack" in cli("inspect", tmp_path / "model").stdout) == (not row["runs_as_stored"])


def test_version_and_short_help():
    assert cli("--version").stdout.split() == ["mkldnn-py", mk.info()["version"]]
    assert "--linear" in cli("pack", "-h").stdout


def test_pack_names_the_options_that_would_pack_more(tmp_path, rng):
    save_file({"fc.weight": normal(rng, 64, 64), "conv.weight": normal(rng, 16, 16, 3)}, source := tmp_path / "source")
    advice = cli("pack", source, "-o", tmp_path / "packed", "--dtype", "s8").stdout
    assert all(part in advice for part in ("100% of the bytes stay dense", "--linear '*'", "--conv1d '*'"))
    assert "stay dense" not in cli("pack", source, "-o", tmp_path / "packed", "--linear", "*", "--conv1d", "*").stdout


def test_inspect_check_fails_on_a_repack(tmp_path, rng):
    state = {"w": normal(rng, 32, 32, 3, 3)}
    mk.pack(state, tmp_path / "fits")
    cli("inspect", tmp_path / "fits", "--check")
    plan = mk.plan(state)
    plan["tensors"]["w"]["layout"] = "dcAb3a"
    mk.pack(state, tmp_path / "foreign", plan=plan)
    assert "would repack 1 of its weights; w:" in cli("inspect", tmp_path / "foreign", "--check", status=1).stderr


def test_sigterm_stops_a_long_native_call():
    code = """
import hashlib, os, signal, threading
from mkldnn_py.cli import commands
def stuck(*arguments, **options):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
commands.verify_file = stuck
commands.main()
"""
    run("-c", code, "verify", "any", status=128 + 15, timeout=60)
