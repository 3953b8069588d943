"""Pack ResNet-18 from the Hugging Face hub and verify it. Then compile ResNet-50, and name what is in a photograph."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from mkldnn_py.checkpoints.sources import hub

MODEL = "hf://timm/resnet18.a1_in1k"


def resnet18_shapes() -> dict[str, tuple[int, ...]]:
    convs = [("conv1", "bn1", (64, 3, 7, 7))]
    inputs = 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            convs.append((f"{block}.conv1", f"{block}.bn1", (width, inputs, 3, 3)))
            convs.append((f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3)))
            if inputs != width:
                convs.append((f"{block}.downsample.0", f"{block}.downsample.1", (width, inputs, 1, 1)))
            inputs = width
    shapes: dict[str, tuple[int, ...]] = {"fc.weight": (1000, 512), "fc.bias": (1000,)}
    for conv, norm, shape in convs:
        shapes |= {f"{conv}.weight": shape, f"{norm}.num_batches_tracked": ()}
        shapes |= {f"{norm}.{name}": shape[:1] for name in ("weight", "bias", "running_mean", "running_var")}
    return shapes


def generate(path: Path) -> None:
    """Write random tensors of ResNet-18's shapes as safetensors."""
    rng = np.random.default_rng(0)
    header, data = {}, b""
    for name, shape in resnet18_shapes().items():
        values = (rng.standard_normal(shape, np.float32) if shape else np.int64(0)).tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "F32" if shape else "I64", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def python(*arguments: object) -> None:
    print("\n$ python", *arguments, flush=True)
    if status := subprocess.call([sys.executable, "-P", *map(str, arguments)]):
        sys.exit(status)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source: object = MODEL
    try:
        hub.download(MODEL)
    except hub.HubError as error:
        print(f"The hub cannot be reached, so this uses a generated checkpoint of the same shapes.\n({error})")
        generate(source := folder / "generated.safetensors")
    packed = folder / "resnet18.packed.safetensors"
    python("-m", "mkldnn_py", "pack", source, "-o", packed)
    python("-m", "mkldnn_py", "verify", packed, "--against", source)
    if source != MODEL:
        print("\nNaming what is in a photograph needs real weights, so that part is left out.")
        return
    for step in ("compile", "name"):
        python(Path(__file__).with_name("classify.py"), step, folder / "resnet50.net")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
