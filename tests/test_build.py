import subprocess
import sys

import pytest
from support import ROOT, run, run_code


@pytest.mark.parametrize(("version", "message"), [(None, "no oneDNN headers"), ((2, 6, 3), "2.6.3 is too old")])
def test_a_missing_or_old_onednn_says_what_to_install(tmp_path, version, message):
    if version:
        headers = tmp_path / "include/oneapi/dnnl"
        headers.mkdir(parents=True)
        (headers / "dnnl_config.h").touch()
        lines = [f"#define DNNL_VERSION_{k} {v}\n" for k, v in zip(("MAJOR", "MINOR", "PATCH"), version, strict=True)]
        (headers / "dnnl_version.h").write_text("".join(lines))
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
        "mkldnn_py.packing",
    } & set(loaded)
