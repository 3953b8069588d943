"""The operators that slide a window over channels-last activations. A linear layer is one without axes.

All but `pool` take the source, the weights, the bias, the result, and then the operands of their epilogue.
One that `skips_rows` then takes a truth for each row, and may leave out those that are false.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from mkldnn_py.engine import calls
from mkldnn_py.engine.calls import Call
from mkldnn_py.engine.epilogue import Epilogue, epilogue_for
from mkldnn_py.engine.layouts import PANEL
from mkldnn_py.errors import ArgumentError
from mkldnn_py.values.dtypes import Shape
from mkldnn_py.values.geometry import Slide
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.sizes import larger, same
from mkldnn_py.values.views import View, dense

CHAINED: tuple[str, ...] = ("depthwise", "depthwise of bytes", "convolution", "narrow convolution")
CHAINED += ("convolution from bfloat16", "convolution from float16")
_FEW_CHANNELS = 12
_MOST_FILTERED = 1024  # taps, which are added up in floats


class Builder(Protocol):
    """Takes the steps of a program, with its own kind of places."""

    def temporary(self) -> Any: ...
    def add(self, call: Call, /, *places: Any) -> None: ...


class LayerSizes(NamedTuple):
    """The sizes of one call."""

    batch: int
    groups: int
    inputs: int  # of each group
    outputs: int
    source_pitch: int  # the elements from one position to the next
    result_pitch: int
    axes: Sequence[Slide] = ()

    @property
    def is_depthwise(self) -> bool:
        """Whether it has groups, each with one input and one output channel."""
        return self.groups > 1 and self.inputs == self.outputs == 1

    @property
    def taps(self) -> int:
        """The size of the kernel."""
        return math.prod(axis.kernel for axis in self.axes)

    def flat(self) -> Shape:
        """Return them as operators/layer.cpp reads them."""
        return (*self[:6], len(self.axes), *[size for axis in self.axes for size in (*axis[:6], larger(axis.after, 0))])


def _settings(has_bias: bool, post_ops: tuple[PostOp, ...] | Epilogue, skips_rows: bool = False) -> list[str | float]:
    epilogue = post_ops if isinstance(post_ops, Epilogue) else epilogue_for(post_ops)
    if epilogue is None:
        raise ArgumentError(f"no kernel has the steps {[step.name for step in post_ops]}")  # type: ignore[union-attr]
    return [has_bias, skips_rows, *epilogue.settings()]


def pads_first(channels: int, groups: int, transposed: bool) -> bool:
    """Tell whether to put the padding around an input, so that a row of the kernel reads one run of it."""
    return channels < _FEW_CHANNELS and groups == 1 and not transposed


def kernel_name(taps: int, is_depthwise: bool, transposed: bool) -> str:
    """Return what `explain` calls a layer's kernel, after its type."""
    return "transposed" if transposed else "depthwise" if is_depthwise else "direct" if taps > 1 else "product"


def add_layer(
    builder: Builder,
    sizes: LayerSizes,
    transposed: bool,
    has_bias: bool,
    post_ops: tuple[PostOp, ...],
    *places: Any,
    stored_as: str = "float32",
    skips_rows: bool = False,
) -> None:
    """Add a layer of floats, whose weights lie in `layouts.panel_layout`. A plain one may have them in 16 bits."""
    label, settings = (
        f"panels:{kernel_name(sizes.taps, sizes.is_depthwise, transposed)}",
        _settings(has_bias, post_ops, skips_rows),
    )
    if stored_as != "float32":
        builder.add(Call(f"convolution from {stored_as}", settings, sizes.flat(), f"{label}:{stored_as}"), *places)
        return
    if not transposed:
        name = "depthwise" if sizes.is_depthwise else "filter" if _is_filter(sizes) else "convolution"
        builder.add(Call(name, settings, sizes.flat(), label), *places)
    elif sizes.is_depthwise:
        weights = _without_padding(builder, sizes, label, places[1], (1, 0, 2, 3))
        builder.add(Call("overlaps, depthwise", settings, sizes.flat(), label), places[0], weights, *places[2:])
    else:  # One matrix product gives what each tap makes of each position. Those are added up where they overlap.
        add_products = _add_planes if has_planes(sizes.outputs) else _add_panels
        form, products = add_products(builder, sizes, label, places, between := builder.temporary())
        second = sizes._replace(inputs=products, source_pitch=sizes.groups * products)
        builder.add(Call(f"overlaps of {form}", settings, second.flat(), label), between, *places[1:])


def _is_filter(sizes: LayerSizes) -> bool:
    is_single = all(same(count, 1) for count in (sizes.outputs, sizes.source_pitch))
    return is_single and 1 < sizes.taps <= _MOST_FILTERED and sizes.axes[-1].stride == 1


def has_planes(outputs: int) -> bool:
    """Tell whether a transposed convolution has so few outputs in a group that panels would mostly hold padding."""
    return outputs <= PANEL // 2


def _without_padding(builder: Builder, sizes: LayerSizes, label: str, weights: Any, order: Shape) -> Any:
    """Copy the (groups, taps, outputs, inputs) of a transposed weight of one panel, with its axes in this order."""
    shape, tap = (sizes.groups, sizes.taps, sizes.outputs, sizes.inputs), sizes.inputs * PANEL
    source = View(shape, (sizes.taps * tap, tap, 1, PANEL)).transposed(order)
    builder.add(calls.copy(dense(source.shape), source, 4)._replace(label=label), copy := builder.temporary(), weights)
    return copy


def _add_panels(builder: Builder, sizes: LayerSizes, label: str, places: Any, result: Any) -> tuple[str, int]:
    positions = sizes.batch * math.prod(axis.size for axis in sizes.axes)
    products = sizes.taps * -(-sizes.outputs // PANEL) * PANEL
    first = LayerSizes(positions, sizes.groups, sizes.inputs, products, sizes.source_pitch, sizes.groups * products)
    builder.add(Call("convolution", _settings(False, ()), first.flat(), label), *places[:3], result)
    return "panels", products


def _add_planes(builder: Builder, sizes: LayerSizes, label: str, places: Any, result: Any) -> tuple[str, int]:
    """A source pitch of 0 stands for a planar source."""
    plane, products, pitch = math.prod(axis.size for axis in sizes.axes), sizes.taps * sizes.outputs, sizes.source_pitch
    batch, weights = (sizes.batch, sizes.groups), _without_padding(builder, sizes, label, places[1], (0, 1, 2, 3))
    left = dense((sizes.groups, products, sizes.inputs)).broadcast((*batch, products, sizes.inputs))
    right = dense((*batch, sizes.inputs, plane))
    right = right if same(pitch, 0) else right._replace(strides=(plane * pitch, sizes.inputs, 1, pitch))
    call = calls.matmul(dense((*batch, products, plane)), left, right)
    builder.add(call._replace(label=label), result, weights, places[0])
    return "planes", products


def winograd(sizes: LayerSizes, has_bias: bool, post_ops: tuple[PostOp, ...]) -> Call:
    """A 3x3 convolution whose weights lie in `layouts.winograd_layout`. The axes give their side as the kernel."""
    return Call("winograd", _settings(has_bias, post_ops), sizes.flat(), f"panels:winograd{sizes.axes[0].kernel - 2}")


def chain(layers: Sequence[Call]) -> Call:
    """Layers that are `CHAINED`, as operators/chain.cpp says. It takes the arguments of them all."""
    settings = [x for call in layers for x in (call.operator, len(call.settings), len(call.sizes), *call.settings)]
    sizes = tuple(size for call in layers for size in call.sizes)
    return Call("chain", settings, sizes, " + ".join(call.label for call in layers))


def steps(rows: int, channels: int, pitches: Shape, post_ops: tuple[PostOp, ...]) -> Call:
    """An epilogue alone. It reads neither the weights nor the bias."""
    return Call("steps", _settings(False, post_ops), (rows, channels, 1, 1, *pitches, 0))


def narrow_convolution(
    sizes: LayerSizes, post_ops: tuple[PostOp, ...] | Epilogue, is_bfloat: bool, has_weight_zeros: bool
) -> Call:
    """A layer of bytes or of bfloat16, whose inputs and source pitch count words.

    It takes `layouts.summary` in place of a bias, and the zero points of the source and of the weights last.
    """
    label = f"{'bf16' if is_bfloat else 'int8'}:{kernel_name(sizes.taps, False, False)}"
    return Call("narrow convolution", [is_bfloat, has_weight_zeros, *_settings(False, post_ops)], sizes.flat(), label)


class BlockedForm(NamedTuple):
    """That of a `Blocked`."""

    bits: int
    scale_type: str
    has_zeros: bool
    block: int

    def settings(self) -> list[str | float]:
        """Return them as operators/blocked.h reads them."""
        return [str(self.bits), self.scale_type, self.has_zeros]


def blocked(
    sizes: LayerSizes,
    form: BlockedForm,
    rounds: bool,
    has_bias: bool,
    post_ops: tuple[PostOp, ...],
    skips_rows: bool = False,
) -> Call:
    """A linear layer on blocked weights, which takes their scales and zero points last."""
    name, label = ("rounding", f"int{form.bits}:blocks") if rounds else ("widening", f"panels:product:int{form.bits}")
    settings = [*form.settings(), *_settings(has_bias, post_ops, skips_rows)]
    return Call(f"blocked, {name}", settings, (*sizes.flat(), form.block), label)


def table_rows(shape: Shape, count: int, form: BlockedForm | str) -> Call:
    """Take rows of a linear layer's weight, as floats. operators/table_rows.cpp says what it takes."""
    if isinstance(form, str):
        return Call("rows of floats", (form,), (*shape, count), "rows")
    return Call("rows of blocks", form.settings(), (*shape, count, form.block), "rows")


def depthwise_of_bytes(sizes: LayerSizes, post_ops: tuple[PostOp, ...] | Epilogue) -> Call:
    """It takes `layouts.depthwise_panels` as its weights, and the zero point of the source last."""
    return Call("depthwise of bytes", _settings(False, post_ops), sizes.flat(), "int8:depthwise")


def pool(sizes: LayerSizes, statistic: str) -> Call:
    """The max, max of bytes, mean, or mean with padding. A channel is a group. It takes the source and the result."""
    return Call("pool", (statistic,), sizes.flat(), "max pool" if statistic.startswith("max") else "average pool")
