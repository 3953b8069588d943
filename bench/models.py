"""Whole torch models: the drop-in, and loading what it made."""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import processes
from harness import Row, race

sys.path += [str(processes.BENCH.parent / folder) for folder in ("tests", "tests/pytorch", "tests/network")]
warnings.filterwarnings("ignore", module="torch")
IMAGE = (1, 3, 224, 224)
GENERATING = ("t5-small", "Whisper tiny")
DROP_IN_TARGETS = {
    "MobileNetV2": 1.7,
    **dict.fromkeys(("microsoft/resnet-50", "google/vit-base-patch16-224", "depthwise", "unet", "video", "audio"), 1),
}


def build(name: str) -> tuple[Any, Any]:
    """Return a model and its input."""
    import nets
    import torch

    torch.set_grad_enabled(False)
    if "/" in name:
        import transformers

        transformers.logging.disable_progress_bar()
        return transformers.AutoModelForImageClassification.from_pretrained(name).eval(), torch.randn(IMAGE)
    if name not in nets.NETS:
        import real_models

        return real_models.MODELS[name][0]().eval(), torch.randn(IMAGE)
    make, shape = nets.NETS[name]
    return nets.ready(make()), torch.randn(*shape[:2], *[size * (2, 4, 40)[5 - len(shape)] for size in shape[2:]])


def contender(name: str, route: str) -> Callable[[], object]:
    import torch.utils.mkldnn

    from mkldnn_py.torch import to_mkldnn

    model, x = build(name)
    if route == "torch.utils.mkldnn":
        theirs = torch.utils.mkldnn.to_mkldnn(model)
        return lambda: theirs(x.to_mkldnn()).to_dense()
    if route == "backend":
        return partial(torch.compile(model, backend="mkldnn_py"), x)
    if route == "LLGA":
        torch.jit.enable_onednn_fusion(True)
        return partial(torch.jit.freeze(torch.jit.trace(model, x)), x)
    return partial(
        model if route == "eager" else to_mkldnn(model, example_inputs=(x,) if route == "example" else None), x
    )


def drop_in() -> Iterator[Row]:
    routes = ("example", "no example", "eager", "torch.utils.mkldnn")
    example, ours, eager, theirs = race([partial(contender, "ResNet-50", route) for route in routes])
    yield Row("`to_mkldnn`, ResNet-50", "`torch.utils.mkldnn`", ours, theirs, 1.25)
    yield Row("`to_mkldnn`, ResNet-50", "eager", ours, eager, 1.3)
    yield Row("The same, with an example", "eager", example, eager, 1.3)
    for name, target in DROP_IN_TARGETS.items():
        ours, eager = race([partial(contender, name, route) for route in routes[1:3]])
        yield Row(f"`to_mkldnn`, {f'small {name} net' if name.isalpha() else name}", "eager", ours, eager, target)


def sequence_contender(name: str, route: str) -> Callable[[], object]:
    import torch
    import transformers

    from mkldnn_py.torch import to_mkldnn

    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    ids = torch.randint(2, 1000, (1, 24))
    model: Any
    if name == "t5-small":
        model, x = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0)), ids
    elif name == "Whisper tiny":
        model, x = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig()), torch.randn(1, 80, 3000)
    elif name == "MiniLM":
        sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
        model, x = transformers.BertModel(transformers.BertConfig(**sizes)), ids
    else:
        model, x = torch.nn.LSTM(256, 512, 2), torch.randn(50, 1, 256)
    model = model.eval() if route == "eager" else to_mkldnn(model.eval())
    return partial(model.generate, x, min_new_tokens=20, max_new_tokens=20) if name in GENERATING else partial(model, x)


def sequences() -> Iterator[Row]:
    for name in (*GENERATING, "MiniLM", "LSTM"):
        ours, eager = race([partial(sequence_contender, name, route) for route in ("ours", "eager")], 7)
        work = {"MiniLM": "24 tokens", "LSTM": "one sequence"}.get(name, "20 tokens")
        yield Row(f"`to_mkldnn`, {name}, {work}", "eager", ours, eager, 1.25)


def compiling() -> Iterator[Row]:
    ours, theirs = race([partial(contender, "ResNet-50", route) for route in ("backend", "LLGA")], 201)
    yield Row("`torch.compile` backend, ResNet-50", "torch's LLGA fuser", ours, theirs, 1 / 1.05)
    with tempfile.TemporaryDirectory() as cache:
        setup = f"import os; os.environ['TORCHINDUCTOR_CACHE_DIR'] = {cache!r}\n"
        setup += "import models, torch; model, x = models.build('ResNet-50')"
        calls = [f"torch.compile(model, backend={name!r})(x)" for name in ("mkldnn_py", "inductor")]
        times = [processes.seconds_inside(setup, call) for call in calls]
    yield Row("Its first call (one run)", "Inductor, empty cache", *times, 3)
    vit = "google/vit-base-patch16-224"
    ours, eager = race([partial(contender, vit, route) for route in ("backend", "eager")], 31)
    yield Row(f"`torch.compile` backend, {vit}", "eager", ours, eager)


def write_models(folder: str) -> None:
    import torch.utils.mkldnn

    import mkldnn_py.torch

    model, x = build("ResNet-50")
    mkldnn_py.torch.save(f"{folder}/ours", mkldnn_py.torch.to_mkldnn(model, example_inputs=(x,)))
    torch.jit.script(torch.utils.mkldnn.to_mkldnn(model)).save(f"{folder}/theirs")


def loader(folder: str, route: str) -> Callable[[], Any]:
    import resnet50
    import torch

    import mkldnn_py.torch

    with torch.device("meta"):
        skeleton = resnet50.ResNet50()
    return {
        "model": partial(mkldnn_py.torch.load, f"{folder}/ours", skeleton),
        "tensors": lambda: dict(mkldnn_py.load(f"{folder}/ours")),
        "jit": partial(torch.jit.load, f"{folder}/theirs"),
    }[route]


def loading() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        processes.seconds_to_finish(f"import models; models.write_models({folder!r})")
        tensors, model, jit = race([partial(loader, folder, route) for route in ("tensors", "model", "jit")])
        yield Row("`load` of ResNet-50, every checksum", "`torch.jit.load`", tensors, jit, 10)
        yield Row("`mkldnn_py.torch.load` of it", "`torch.jit.load`", model, jit, 5)
        setup = f"import models, torch; x = torch.ones(models.IMAGE); load = lambda r: models.loader({folder!r}, r)\n"
        bare = processes.private_megabytes(setup + "load('model')")
        ours = processes.private_megabytes(setup + "m = load('model')(); m(x)")
        theirs = processes.private_megabytes(setup + "m = load('jit')(); m(x.to_mkldnn())")
        yield Row("Private memory that it adds to 3 workers", "`torch.jit.load`", ours - bare, theirs - bare, 1, "MB")
