"""Tell what a file is from its content."""

import zipfile

from mkldnn_py.artifact import container
from mkldnn_py.artifact.files import require_regular
from mkldnn_py.errors import ArgumentError

_NOT_ASCII_TEXT = bytes([0, *range(128, 256)])
_EXPORT = "export its weights as safetensors or ONNX"
_NOT_CHECKPOINTS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file that it stands for; run `git lfs pull`",
    b"<": "an HTML or XML page, probably an error from a download; fetch the file again, or use hf://owner/name",
    b"\x93NUMPY": "a single .npy array; give it a name with numpy.savez",
    b"GGUF": f"a GGUF model; {_EXPORT}",
    b"\x89HDF": f"an HDF5 file; {_EXPORT}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
}


def identify(path: str) -> str:
    """Return safetensors, torch, torchscript, npz, onnx or json. For anything else, say what it is and what to do."""
    require_regular(path)
    with open(path, "rb") as file:
        start = file.read(512)
    if not start:
        raise ArgumentError("it is empty, as after a failed download; fetch or save it again")
    if start[4:8] == bytes(4) and container.may_start_with(start):
        return "safetensors"
    if start.startswith(b"PK"):
        return _identify_zip(path)
    if start[:1] == b"\x80":
        return "torch"
    if start.startswith(container.ONNX_START):
        return "onnx"
    text = start.translate(None, _NOT_ASCII_TEXT).lstrip()
    if text.startswith((b"{", b"//", b"/*")):
        return "json"
    for magic, description in _NOT_CHECKPOINTS.items():
        if start.startswith(magic) or text.startswith(magic):
            raise ArgumentError(f"it is {description}")
    raise ArgumentError(f"it is not safetensors, PyTorch, NumPy or ONNX: it starts with {start[:24]!r}")


def _identify_zip(path: str) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.partition("/")[2] or name for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError):
        raise ArgumentError("it is a damaged or truncated zip archive; fetch or save it again") from None
    if "constants.pkl" in names:
        return "torchscript"
    if "data.pkl" in names:
        return "torch"
    if any(name.endswith(".npy") for name in names):
        return "npz"
    raise ArgumentError("it is a zip archive of neither PyTorch nor NumPy; unpack it first")
