import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import not_sanitized, run_code

import mkldnn_py as mk


@not_sanitized
@pytest.mark.parametrize("write", [save_file, torch.save, mk.pack], ids=["safetensors", "torch", "artifact"])
def test_memory_does_not_grow_with_the_model(tmp_path, write):
    write({f"w{index}": torch.ones(512, 256, 3, 3) for index in range(40)}, tmp_path / "source")  # 189 MB
    code = """
        import mkldnn_py.checkpoints
        if sys.argv[2] == "save":
            import torch
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
        before = peak()
        mk.pack(sys.argv[1], sys.argv[1])
        print(peak() - before)
    """
    assert int(run_code(code, tmp_path / "source", write.__name__)) < 70e6


def test_an_interruption_leaves_the_old_file(tmp_path):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    (tmp_path / "packed").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        mk.pack({name: np.ones((8, 8, 3, 3), np.float32) for name in "abcd"}, tmp_path / "packed", progress=interrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
