import subprocess
import sys

import pytest
from support import ROOT, run, run_code

from mkldnn_py.onednn import _runtime
from mkldnn_py.onednn.kernels import is_reference


def write_headers(prefix, version):
    headers = prefix / "include/oneapi/dnnl"
    headers.mkdir(parents=True)
    (headers / "dnnl_config.h").write_text("#define DNNL_CPU_RUNTIME DNNL_RUNTIME_OMP\n")
    lines = [f"#define DNNL_VERSION_{k} {v}\n" for k, v in zip(("MAJOR", "MINOR", "PATCH"), version, strict=True)]
    (headers / "dnnl_version.h").write_text("".join(lines))


def test_a_library_is_found_whatever_its_soname(tmp_path):
    write_headers(tmp_path, (3, 7, 2))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libdnnl.so.3.6").touch()
    (tmp_path / "lib/libdnnl.so").symlink_to("libdnnl.so.3.6")
    found = dict(line.split("\t") for line in run(ROOT / "tools/locate_dependencies.py", tmp_path).stdout.splitlines())
    assert (found["origin"], found["library"]) == ("system", str(tmp_path / "lib/libdnnl.so"))


@pytest.mark.parametrize(("version", "message"), [(None, "no oneDNN headers"), ((2, 6, 3), "2.6.3 is too old")])
def test_a_missing_or_old_onednn_says_what_to_install(tmp_path, version, message):
    if version:
        write_headers(tmp_path, version)
    shown = run(ROOT / "tools/locate_dependencies.py", tmp_path, status=1).stderr
    assert message in shown
    assert "pip install onednn-devel-cpu-gomp" in shown


def test_importing_the_source_folder_explains_itself():
    done = subprocess.run([sys.executable, "-ES", "-c", "import mkldnn_py"], cwd=ROOT, capture_output=True, text=True)
    assert "unbuilt source" in done.stderr


def test_import_loads_no_extra():
    loaded = run_code("print(*sys.modules)").split()
    assert not {
        "torch",
        "onnx",
        "huggingface_hub",
        "typer",
        "rich",
        "safetensors",
        "ml_dtypes",
        "mkldnn_py.checkpoints",
    } & set(loaded)


@pytest.mark.parametrize(
    ("number", "machine", "name"),
    [(7, "x86_64", "avx2"), (7, "aarch64", "sve_256"), (1, "aarch64", "asimd"), (0, "ppc64le", "ppc64le")],
)
def test_each_machine_names_its_own_instruction_sets(number, machine, name):
    assert _runtime.isa_name(number, machine) == name


def test_arms_gemm_is_no_reference_kernel():
    kernels = ("gemm:ref", "conv:any+gemm:ref", "ref:any", "conv:any+ref:any", "gemm_s8u8s32:ref")
    assert list(map(is_reference, kernels)) == [False, False, True, True, True]
