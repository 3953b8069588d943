"""Packing and unpacking weights, beside ATen and beside a plain copy."""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import processes
from harness import Row, in_turns, race
from shapes import FAMILIES, Layer, random, resnet50

import mkldnn_py as mk

TWO_STEPS = "torch `to_mkldnn` + `mkldnn_reorder_conv2d_weight`"
ONE_STEP = "torch `_reorder_convolution_weight`"


def weight_of(layer: Layer, dtype: str) -> np.ndarray:
    return mk.from_dense(random(*layer.weight) * 40, dtype).to_dense().copy()


def our_pack(layers: list[Layer], tuned: bool = False, dtype: str = "f32") -> Callable[[], list[mk.Tensor]]:
    calls = [(weight_of(layer, dtype), *layer.geometry, layer.input_size if tuned else None) for layer in layers]
    mk.clear_cache()
    reorder = mk.reorder_conv2d_weight if len(layers[0].weight) == 4 else mk.reorder_conv3d_weight
    return lambda: [reorder(*arguments) for arguments in calls]


def torch_pack(layers: list[Layer], route: str, dtype: str = "f32") -> Callable[[], list[Any]]:
    import torch

    from mkldnn_py.torch.tensors import from_array

    calls = [(from_array(weight_of(layer, dtype)).clone(), layer) for layer in layers]
    if dtype == "s8":
        prepack, scales = torch.ops.onednn.qconv_prepack, torch.ones(1)
        return lambda: [
            prepack(w, scales, 1.0, 0, k.geometry[1], k.geometry[0], *k.geometry[2:], None) for w, k in calls
        ]
    if route == "two steps":
        reorder = torch._C._nn.mkldnn_reorder_conv2d_weight
        return lambda: [reorder(weight.to_mkldnn(), *layer.geometry) for weight, layer in calls]
    arguments = [(weight, *layer.geometry, layer.input_size if route == "tuned" else None) for weight, layer in calls]
    return lambda: [torch.ops.mkldnn._reorder_convolution_weight(*call) for call in arguments]


def fresh_copy(layers: list[Layer]) -> Callable[[], object]:
    import torch

    source = torch.tensor(np.concatenate([random(*layer.weight).ravel() for layer in layers]))

    def copy() -> object:
        pages = mmap.mmap(-1, source.nbytes + (4 << 20), mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_HUGEPAGE)
        skip = -np.frombuffer(pages, np.uint8).ctypes.data % (2 << 20)
        return torch.frombuffer(pages, dtype=torch.float32, count=source.numel(), offset=skip).copy_(source)

    return copy


def into_fresh_pages(setup: Callable[[], Callable[[], object]]) -> Callable[[], object]:
    """Keep the allocator from reusing the pages of the round before."""
    call = setup()
    return lambda: (len(call()), mk.engine._memory.trim())


def unpacking(setup: Callable[[], Callable[[], list[Any]]]) -> Callable[[], object]:
    packed = setup()()
    return lambda: [weight.to_dense() for weight in packed]


def small_round_trip(ours: bool) -> Callable[[], object]:
    x = random(8, 8)
    if ours:
        return lambda: mk.from_dense(x).to_dense()
    import torch

    tensor = torch.tensor(x)
    return lambda: tensor.to_mkldnn().to_dense()


def on_one_thread(setup: Callable[[], Callable[[], object]]) -> Callable[[], object]:
    import torch

    torch.set_num_threads(1)
    mk.set_num_threads(1)
    return setup()


def packing() -> Iterator[Row]:
    layers = resnet50()
    ours = [partial(our_pack, layers, tuned) for tuned in (False, True)]
    theirs = [partial(torch_pack, layers, route) for route in ("two steps", "tuned", "general")]
    others = [partial(into_fresh_pages, ours[0]), partial(fresh_copy, layers)]
    general, tuned, two_steps, their_tuned, their_general, fresh, copy = race([*ours, *theirs, *others])
    yield Row("Pack ResNet-50's 53 conv weights, general", TWO_STEPS, general, two_steps, 5)
    yield Row("Pack them, tuned", TWO_STEPS, tuned, two_steps, 5)
    yield Row("Pack them, tuned", f"{ONE_STEP}, with a size", tuned, their_tuned, 2.5)
    yield Row("Pack them, general", f"{ONE_STEP}, no size", general, their_general, 1.4)
    yield Row("Pack them, general, into fresh pages", "a threaded copy into fresh huge pages", fresh, copy, 1 / 1.25)
    setups = ["call = our_pack(resnet50())", "call = torch_pack(resnet50(), 'two steps')"]
    firsts = [partial(processes.seconds_inside, f"from conversions import *; {setup}", "call()") for setup in setups]
    yield Row("Pack them, first call in a process", TWO_STEPS, *in_turns(firsts, 5), 1.5)
    yield Row("`to_dense` of them", "torch `to_dense`", *race([partial(unpacking, s) for s in (ours[0], theirs[0])]), 2)
    single = race([partial(on_one_thread, setup) for setup in (ours[0], theirs[2])])
    yield Row("Pack them, general, on one thread", f"{ONE_STEP}, no size", *single)
    yield Row(
        "8x8 `from_dense` and `to_dense`",
        "torch's round trip",
        *race([partial(small_round_trip, k) for k in (1, 0)]),
        5,
    )


def families() -> Iterator[Row]:
    has_bf16 = mk.info()["isa"].startswith(("avx512", "avx10"))
    for name, (layers, dtype) in FAMILIES.items():
        theirs, peer = dtype, "torch `qconv_prepack`" if dtype == "s8" else ONE_STEP
        if dtype == "bf16" and not has_bf16:
            theirs, peer = "f32", "the same as f32, as torch cannot pack bf16 on this CPU"
        setups = [partial(our_pack, layers, False, dtype), partial(torch_pack, layers, "general", theirs)]
        yield Row(f"Pack {name} weights", peer, *race(setups), 1.5)
