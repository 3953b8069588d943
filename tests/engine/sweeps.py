"""Each operator alone, on random sizes, against NumPy. Every argument lies against a page that cannot be read.

It needs only NumPy, so that it also runs where pytest does not: `python sweeps.py ISA COUNT`.
"""

import ctypes
import itertools
import math
import mmap
import sys

import ml_dtypes
import numpy as np

import mkldnn_py as mk
from mkldnn_py.engine import Program, calls, layer_calls, layouts
from mkldnn_py.engine.builder import Place, ProgramBuilder
from mkldnn_py.engine.epilogue import ADD_QUANTIZED, QUANTIZE, TO_BFLOAT, Epilogue
from mkldnn_py.ir.ops import OPS, recurrent
from mkldnn_py.ir.ops.blocked import block_of
from mkldnn_py.tensor import lay_out, stored_bytes
from mkldnn_py.values import activations, blocked, winograd
from mkldnn_py.values.dtypes import to_data_type
from mkldnn_py.values.geometry import Slide
from mkldnn_py.values.post_op import SUM, PostOp
from mkldnn_py.values.views import View, dense

F32, U8, BF16 = np.dtype(np.float32), np.dtype(np.uint8), np.dtype(ml_dtypes.bfloat16)
LENGTHS = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 65, 130]
UNTOUCHED = 77
protect = ctypes.CDLL(None).mprotect


def guarded(array, at_end):
    """A copy that ends, or begins, where an unreadable page does. Strides must not be negative."""
    span = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)) + array.itemsize
    span, page = span * bool(array.size), mmap.PAGESIZE
    room = -(-span // page) * page
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), U8)
    pages[:] = UNTOUCHED
    for start in (0, page + room):
        assert protect(ctypes.c_void_p(pages.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(array.shape, array.dtype, pages, page + (room - span) * at_end, array.strides)
    copy[...] = array
    return copy


class Trial:
    """Random values, and a way to run an operator on guarded copies of them."""

    def __init__(self, seed, isa):
        self.rng, self.isa = np.random.default_rng(seed), isa
        mk.set_num_threads(self.pick(1, 2, 3, 5))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def length(self):
        return self.pick(*LENGTHS)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, F32)

    def bytes(self, *shape):
        return self.rng.integers(0, 256, shape, U8)

    def run(self, call, *arrays):
        return self.run_steps([(call, list(map(Place, range(len(arrays)))))], arrays)

    def run_steps(self, steps, arrays):
        program, at_end = Program(len(arrays), steps, self.isa), self.pick(False, True, True)
        copies = [guarded(np.asarray(x), at_end) for x in arrays]
        program.execute(*copies, workspace=guarded(np.full(program.workspace_size, 255, U8), at_end))
        return copies

    def with_gaps(self, x):
        """The same values, perhaps as some of the channels of a larger array; and its pitch."""
        wider = np.zeros((*x.shape[:-1], x.shape[-1] + self.pick(0, 0, 4, 20)), x.dtype)[..., : x.shape[-1]]
        wider[...] = x
        return wider, wider.base.shape[-1]

    def axes(self, transposed=False):
        found = []
        for _ in range(self.pick(0, 1, 2, 2, 2, 3)):
            kernel, stride, dilation = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2)
            span, before, after = (kernel - 1) * dilation + 1, self.pick(0, 1, 1, 3), self.pick(0, 1, 1, 2)
            size = max(self.pick(1, 2, 5, 9, 14, *[] if found else [40]), before + after + 1 if transposed else span)
            count = (size + before + after - span) // stride + 1
            count = (size - 1) * stride + span - before - after if transposed else count
            found.append(Slide(size, count, kernel, stride, dilation, before, after))
        return found


def close(actual, expected, tolerance=2e-5):
    scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e-30)
    np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance * scale)


def views(*arrays):
    return [View(x.shape, tuple(stride // 4 for stride in x.strides)) for x in arrays]


def taps(axes):
    """Yield each tap, and the slices of a padded array that it reads."""
    for tap in itertools.product(*[range(axis.kernel) for axis in axes]):
        starts = [k * axis.dilation for k, axis in zip(tap, axes, strict=True)]
        yield tap, [slice(at, at + (a.result - 1) * a.stride + 1, a.stride) for at, a in zip(starts, axes, strict=True)]


def padded(x, axes, value=0):
    return np.pad(x, [(0, 0), *[(axis.before, axis.after) for axis in axes], (0, 0)], constant_values=value)


def convolved(x, weight, groups, axes):
    x, filters = padded(x.astype(float), axes), weight.astype(float).reshape(groups, -1, *weight.shape[1:])
    total = 0
    for tap, part in taps(axes):
        inputs = x[:, *part].reshape(-1, groups, weight.shape[1]).swapaxes(0, 1)
        total += (inputs @ filters[:, :, :, *tap].swapaxes(1, 2)).swapaxes(0, 1)
    return total.reshape(len(x), *[axis.result for axis in axes], -1)


def spread(x, weight, groups, axes):
    swapped = [axis._replace(size=axis.result, result=axis.size) for axis in axes]
    result = padded(np.zeros((len(x), *[axis.result for axis in axes], groups * weight.shape[1])), swapped)
    for tap, part in taps(swapped):
        filters = weight[:, :, *tap].reshape(groups, -1, weight.shape[1])
        product = np.einsum("ngi,gio->ngo", x.reshape(-1, *filters.shape[:2]), filters, dtype=float)
        result[:, *part] += product.reshape(*x.shape[:-1], -1)
    return result[:, *[slice(axis.before, axis.before + axis.result) for axis in axes]]


def in_panels(weight, groups, transposed=False):
    desc = layouts.panel_layout(weight.shape, groups, transposed, mk.to_data_type(weight.dtype))
    return lay_out(weight, desc, groups, transposed, None, None)


def float_steps(t, y, before):
    """Return random post-ops, their operands, and what they make of `y` where the result holds `before`."""
    steps, operands = [], []
    if t.pick(0, 0, 1):
        steps, y = [SUM], y + before
    for name, kind in [("mul", "channel"), ("add", "channel"), ("add", "full"), ("sub", "full"), ("mul", "scalar")]:
        if t.pick(0, 0, 1):
            operands.append(t.normal(*{"channel": y.shape[-1:], "full": y.shape, "scalar": ()}[kind]))
            steps.append(PostOp(name, operand=kind))
            y = getattr(y, f"__{name}__")(operands[-1])
    for step in t.pick([], [PostOp("relu")], [PostOp("clip", -1, 2), PostOp("abs")]):
        steps, y = [*steps, step], activations.apply(step, y)
    return tuple(steps), operands, y


def check_float_layer(t, x, weights, y, groups, axes, add, tolerance=2e-5):
    bias = t.normal(y.shape[-1] * t.pick(0, 1, 1))
    (source, source_pitch), (result, result_pitch) = t.with_gaps(x), t.with_gaps(t.normal(*y.shape))
    steps, operands, y = float_steps(t, y + bias if bias.size else y, result)
    channels = x.shape[-1] // groups, y.shape[-1] // groups
    builder = ProgramBuilder(4 + len(operands))
    sizes = layer_calls.LayerSizes(len(x), groups, *channels, source_pitch, result_pitch, axes)
    add(builder, sizes, bool(bias.size), steps, *map(Place, range(4 + len(operands))))
    found = t.run_steps(builder.steps, [source, weights, bias, result, *operands])[3]
    close(found, y, tolerance)
    between = np.lib.stride_tricks.as_strided(found, (math.prod(y.shape[:-1]) - 1, result_pitch), (4 * result_pitch, 4))
    assert (between[:, y.shape[-1] :].copy().view(U8) == UNTOUCHED).all()


def channels_of(t, axes):
    """Return the batch, the groups, and the inputs and outputs of each."""
    if not axes:
        return t.length(), 1, t.pick(t.length(), 700, 5000), t.length()
    few = [t.pick(1, 3, 4, 16, 20, 33), t.length()]
    return t.pick(1, 2), *t.pick((1, *few), (1, *few), (3, *few), (t.length() + 1, 1, 1))


def layer(t):
    axes = t.axes(transposed := t.pick(False, False, True))
    transposed &= bool(axes)
    batch, groups, inputs, outputs = channels_of(t, axes)
    if axes and t.pick(False, False, True):  # groups that share a vector
        groups, inputs, outputs = t.pick(2, 3, 9, 35), *[t.pick(2, 4, 8)] * 2
    x, kernel = t.normal(batch, *[axis.size for axis in axes], groups * inputs), [axis.kernel for axis in axes]
    weight = t.normal(*((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *kernel)

    def add(builder, sizes, *others):
        layer_calls.add_layer(builder, sizes, transposed, *others)

    y = (spread if transposed else convolved)(x, weight, groups, axes)
    check_float_layer(t, x, stored_bytes(in_panels(weight, groups, transposed)), y, groups, axes, add)


def winograd_layer(t):
    side, pads = t.pick(2, 4), t.rng.integers(0, 3, (2, 2)).tolist()
    sizes = [t.pick(3, 4, 7, 12, 21) for _ in pads]
    axes = [Slide(size, size + sum(pair) - 2, 3, 1, 1, *pair) for size, pair in zip(sizes, pads, strict=True)]
    x = t.normal(t.pick(1, 2), *sizes, t.length())
    weight = t.normal(t.length(), x.shape[-1], 3, 3)
    stored = winograd.transform(weight, side)
    stored = stored_bytes(lay_out(stored, layouts.winograd_layout(stored.shape), 1, False, None, None))

    def add(builder, sizes, has_bias, steps, *places):
        sizes = sizes._replace(axes=[axis._replace(kernel=side + 2) for axis in axes])
        builder.add(layer_calls.winograd(sizes, has_bias, steps), *places)

    check_float_layer(t, x, stored, convolved(x, weight, 1, axes), 1, axes, add, 1e-4)


def steps(t):
    x = t.normal(t.length(), t.length())
    (source, source_pitch), (result, result_pitch) = t.with_gaps(x), t.with_gaps(t.normal(*x.shape))
    post_ops, operands, y = float_steps(t, x.astype(float), result)
    call = layer_calls.steps(*x.shape, (source_pitch, result_pitch), post_ops)
    close(t.run(call, source, x[:0], x[:0], result, *operands)[3], y)


def narrow_steps(t, sums):
    """Return an epilogue, its operands, and the result with its tolerance."""
    scale = np.full(sums.shape[-1], 1 / max(np.abs(sums).max(), 1), F32)
    post_ops, operands, y = [PostOp("mul", operand="channel")], [scale], sums * scale
    if t.pick(0, 1):
        operands.append(t.bytes(*y.shape))
        post_ops, y = [*post_ops, PostOp(ADD_QUANTIZED, 1 / 256, 9, "full")], y + (operands[-1] - 9.0) / 256
    for step in t.pick([], [PostOp("relu")], [PostOp("tanh"), PostOp("clip", -0.5, 0.5)]):
        post_ops, y = [*post_ops, step], activations.apply(step, y)
    last, dtype, y, tolerance = t.pick(
        ([], F32, y, 1e-4),
        ([PostOp(TO_BFLOAT)], BF16, y, 2e-2),
        ([PostOp(QUANTIZE, 1 / 128, 100)], U8, (y * 128 + 100).clip(0, 255), 0.51),
    )
    return (*post_ops, *last), operands, dtype, y, tolerance


def narrow_layer(t):
    axes, is_bfloat = t.axes(), t.pick(False, False, True)
    batch, groups, words, outputs = channels_of(t, axes)
    is_depthwise = not is_bfloat and groups > 1 and words == outputs == 1
    inputs = 1 if is_depthwise else words * (2 if is_bfloat else 4)
    shapes = [(batch, *[a.size for a in axes], groups * inputs), (groups * outputs, inputs, *[a.kernel for a in axes])]
    zero, zeros = t.bytes(1) * (not is_bfloat), t.bytes(groups * outputs).view(np.int8) * t.pick(0, 0, not is_bfloat)
    x, weight = [t.normal(*s).astype(BF16) for s in shapes] if is_bfloat else [t.bytes(*s) for s in shapes]
    weight = weight if is_bfloat else weight.view(np.int8) >> t.pick(0, 2)
    sums = convolved(x.astype(float) - zero, (weight.astype(float).T - zeros).T, groups, axes)
    is_exact = not is_bfloat and t.pick(0, 1)
    epilogue, operands, dtype, y, tolerance = (
        (Epilogue(result_type="int32"), [], np.int32, sums, 0) if is_exact else narrow_steps(t, sums)
    )
    result, pitch = t.with_gaps(np.zeros(y.shape, dtype))
    sizes = layer_calls.LayerSizes(batch, groups, words, outputs, groups * words, pitch, axes)
    if is_depthwise:
        panels = layouts.depthwise_panels(weight, zeros)
        found = t.run(layer_calls.depthwise_of_bytes(sizes, epilogue), x, panels, x[:0], result, *operands, zero)
    else:
        data = stored_bytes(packed := in_panels(weight, groups))
        summary = data[:0] if is_bfloat else layouts.summary(packed, data)
        call = layer_calls.narrow_convolution(sizes, epilogue, is_bfloat, bool(zeros.any()))
        found = t.run(call, x, data, summary, result, *operands, zero, zeros)
    np.testing.assert_allclose(found[3].astype(float), y, rtol=0, atol=tolerance)


def pool(t):
    axes = [axis for axis in t.axes() if axis.dilation == 1 and max(axis.before, axis.after) < axis.kernel]
    statistic = t.pick("max", "max of bytes", "mean", "mean with padding")
    x = (t.bytes if "bytes" in statistic else t.normal)(t.pick(1, 3), *[axis.size for axis in axes], t.length())
    whole = padded(x.astype(float), axes, 0 if "padding" in statistic else np.nan)
    y = (np.nanmax if "max" in statistic else np.nanmean)([whole[:, *part] for _, part in taps(axes)], 0)
    (source, source_pitch), (result, result_pitch) = t.with_gaps(x), t.with_gaps(np.zeros(y.shape, x.dtype))
    sizes = layer_calls.LayerSizes(len(x), x.shape[-1], 1, 1, source_pitch, result_pitch, axes)
    close(t.run(layer_calls.pool(sizes, statistic), source, result)[1], y)


def strided(t, x):
    """Return the values of `x` in some order and direction of the axes: the memory, and the view."""
    order, turns = t.rng.permutation(x.ndim), (*[slice(None, None, t.pick(1, 1, -1)) for _ in x.shape], ...)
    memory = x[turns].transpose(order).copy()
    seen = memory.transpose(np.argsort(order))[turns]
    offset = (seen.ctypes.data - memory.ctypes.data) // x.itemsize
    return memory, View(x.shape, tuple(stride // x.itemsize for stride in seen.strides), offset)


def any_shape(t):
    return (*[t.length() for _ in range(t.pick(0, 1, 2))], t.pick(1, 3, 16, 300))[t.pick(0, 0, 0, 1) :]


def copy(t):
    itemsize, shape = t.pick(1, 2, 4, 4, 8), any_shape(t)
    x = t.bytes(*shape, itemsize).view(f"u{itemsize}")[..., 0]
    memory, view = strided(t, x)
    views = dense(shape).in_bytes(itemsize), view.in_bytes(itemsize)
    call = calls.copy_in_bytes(*views, itemsize, bypasses_caches=t.pick(False, True))
    np.testing.assert_array_equal(t.run(call, np.zeros_like(x), memory)[0], x)
    np.testing.assert_array_equal(t.run(calls.fill(x.size, itemsize), x.copy(), x.ravel()[:1])[0], x.ravel()[0])


def elementwise(t):
    shape = any_shape(t)
    x, other = t.normal(*shape), t.normal(*[t.pick(size, size, 1) for size in shape])
    memory, view = strided(t, x)
    views = [dense(shape), view, dense(other.shape).broadcast(shape)]
    name, function = t.pick(("sub", np.subtract), ("max", np.maximum), ("div", np.divide), ("lt", np.less))
    y = np.asarray(function(x, other))
    call = calls.elementwise(calls.signature(name, [y.dtype, F32, F32]), views)
    np.testing.assert_array_equal(t.run(call, np.zeros_like(y), memory, other)[0], y)
    name = t.pick(*activations.ACTIVATIONS)
    step = PostOp(name, *activations.ACTIVATIONS[name].defaults)
    with np.errstate(invalid="ignore"):
        y = np.asarray(activations.apply(step, x.astype(float)))
    close(t.run(calls.elementwise(f"{name} f4 f4", views[:2], step.alpha, step.beta), x.copy(), memory)[0], y)


def conversions(t):
    x, table = t.normal(t.pick(t.length(), 70_001)), t.bytes(256)
    expected = OPS["DynamicQuantizeLinear"].meaning(x)
    found = t.run(calls.quantize_by_range(x.size), x, t.bytes(x.size), t.normal(), t.bytes())[1:]
    assert [np.array_equal(ours, theirs) for ours, theirs in zip(found, expected, strict=True)] == [True] * 3
    np.testing.assert_array_equal(t.run(calls.look_up(x.size), found[0], table, found[0])[2], table[found[0]])


def along_an_axis(t):
    x = t.normal(t.pick(1, 3, 20), t.pick(t.length(), 1100), t.pick(1, t.length()))
    wide, statistic = x.astype(float), t.pick("sum", "mean", "mean_square", "max", "min")
    y = (wide**2).mean(1) if statistic == "mean_square" else getattr(wide, statistic)(1)
    close(t.run(calls.reduce(x.shape, statistic), x, np.zeros(y.shape, F32))[1], y, 1e-4)
    close(t.run(calls.softmax(x.shape), x, x)[1], np.exp(wide) / np.exp(wide).sum(1, keepdims=True))
    whole = (x * 100).astype(np.int64)
    np.testing.assert_array_equal(
        t.run(calls.running_sum(x.shape, np.dtype(np.int64)), whole, whole)[1], whole.cumsum(1)
    )
    indices = t.rng.integers(-x.shape[1], x.shape[1], t.length())
    call, y = calls.gather((*x.shape[:2], 4 * x.shape[2]), len(indices)), x[:, indices].copy()
    np.testing.assert_array_equal(t.run(call, x, indices, np.zeros_like(y))[2], y)


def normalize(t):
    x, centres = t.normal(t.length(), t.pick(t.length(), 1100)), t.pick(False, True)
    scale, shift = t.normal(2, x.shape[1])
    y = x - x.mean(1, float, keepdims=True) * centres
    y = y / np.sqrt((y**2).mean(1, keepdims=True) + 1e-3) * scale + shift
    close(t.run(calls.normalize(*x.shape, 1e-3, centres), x, scale, shift, x)[3], y)


def resize(t):
    x, count = t.normal(t.pick(1, 3), t.length(), t.length()), t.length()
    mode, rounding = t.pick("nearest", "linear", "cubic"), t.pick("round_prefer_floor", "floor", "ceil")
    way = t.pick("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners")
    flags = {"exclude_outside": t.pick(0, 1), "antialias": t.pick(0, 1)}
    sizes, options = np.array([len(x), count, x.shape[2]]), {"coordinate_transformation_mode": way, **flags}
    y = OPS["Resize"].meaning(x, None, None, sizes, mode=mode, nearest_mode=rounding, **options)
    if count != x.shape[1]:
        interpolation = calls.Interpolation(rounding if mode == "nearest" else mode, way, -0.75, *flags.values())
        call = calls.resize(x.shape, count, (count, x.shape[1]), interpolation)
        close(t.run(call, x, np.zeros(y.shape, F32))[1], y)


def products(t):
    batch, rows, depth, columns, width = t.pick(1, 3), t.length(), t.pick(t.length(), 700), t.length(), t.length()
    left, mask = t.normal(batch, rows, depth), t.normal(batch, rows, columns)
    right = t.pick(t.normal(batch, depth, columns), t.normal(batch, columns, depth).swapaxes(1, 2))
    values, result = t.normal(batch, columns, width), np.zeros((batch, rows, width), F32)

    scores = left.astype(float) @ right
    close(t.run(calls.matmul(*views(mask, left, right)), mask, left, right)[0], scores)
    arrays = [result, left, right, values, *[mask] * t.pick(0, 1)]
    weights = np.exp(scores / depth + sum(arrays[4:]))
    close(t.run(calls.attention(views(*arrays), 1 / depth), *arrays)[0], weights / weights.sum(2)[..., None] @ values)
    before, after = t.pick(0, 3, columns + rows), t.pick(0, 2, columns)
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    weights = weights * (seen := (-before <= offsets) & (offsets <= after))
    if seen.any(1).all():
        call = calls.attention(views(*arrays), 1 / depth, band=(-before, after + 1))
        close(t.run(call, *arrays)[0], weights / weights.sum(2)[..., None] @ values)


def few_queries(t):
    batch, groups, heads, rows = t.pick(1, 2), t.pick(1, 3), t.pick(1, 2, 3, 7, 11), t.pick(1, 1, 2, 4, 5)
    depth, width, columns = t.length(), t.length(), rows + t.pick(0, 7, 127, 300, 700)
    queries, mask = t.normal(batch, groups, heads, rows, depth), t.normal(batch, 1, 1, 1, columns)
    keys, values = t.normal(batch, groups, 1, columns, depth).swapaxes(3, 4), t.normal(batch, groups, 1, columns, width)
    shifts, window, cap = t.rng.integers(columns - rows + 1, size=batch), t.pick(0, 5, 200, 10**6), t.pick(0, 0.5)
    scores = queries.astype(float) @ keys / depth
    ahead = np.arange(columns) - np.arange(rows)[:, None] - shifts.reshape(-1, 1, 1, 1, 1)
    weights = np.exp((cap * np.tanh(scores / cap) if cap else scores) + mask) * ((ahead <= 0) & (ahead >= -window))
    arrays = [np.zeros((*queries.shape[:-1], width), F32), queries, keys, values, mask]
    shapes = [(batch, groups, heads, *x.shape[3:]) for x in arrays[:4]] + [scores.shape]
    spread = [view.broadcast(shape) for view, shape in zip(views(*arrays), shapes, strict=True)]
    call = calls.attention(spread, 1 / depth, band=(-window, 1), softcap=cap, shifts=batch)
    close(t.run(call, *arrays, shifts)[0], weights / weights.sum(-1, keepdims=True) @ values)


def rotations(t):
    pairs, options = t.length(), {"interleaved": t.pick(0, 1), "shares_angles": t.pick(0, 1)}
    x = t.normal(3, t.pick(1, 5), 2 * pairs + t.pick(0, 3))
    angles = [t.normal(*x.shape[:2], pairs * (2 - options["shares_angles"])) for _ in range(2)]
    call = calls.rotate(views(x, x, *angles), pairs, *options.values())
    close(t.run(call, np.zeros_like(x), x, *angles)[0], OPS["Rotate"].meaning(x, *angles, **options))


def scatters(t):
    count, length, run = t.length(), t.length(), t.length()
    target, updates = t.normal(length, run), t.normal(count, run)
    indices, expected = t.rng.integers(-length, length, count), target.copy()
    expected[indices] = updates
    places = [View((count,), (stride,)) for stride in (4 * run, 1, 0)]
    call = calls.indexed("write", places, (length, 4 * run), 4 * run, True)
    np.testing.assert_array_equal(t.run(call, updates, indices, target)[2], expected)


def sines(t):
    x = t.normal(t.length()) * F32.type(t.pick(1e-20, 1, 100, 1e6, 1e30))
    for name in ("sin", "cos"):
        y = t.run(calls.elementwise(f"{name} f4 f4", [dense(x.shape)] * 2), x.copy(), x)[0]
        np.testing.assert_allclose(y, getattr(np, name)(x.astype(float)), rtol=4e-7)


def ranges(t):
    length, first, step = t.length(), t.pick(-5, 0, 2**40), t.pick(-3, 1, 7)
    assert (
        t.run(calls.count(length, first, step), np.zeros(length, np.int64))[0] == first + step * np.arange(length)
    ).all()


def recurrences(t):
    cell, direction = t.pick(*recurrent.CELLS), t.pick(*recurrent.DIRECTIONS)
    (gates, count, extras), ways = recurrent.CELLS[cell], len(recurrent.DIRECTIONS[direction])
    steps, batch, size, clip = t.pick(1, 2, 7), t.pick(1, 2, 7, 15), t.length(), t.pick(np.inf, 1.0)
    size += t.pick(0, 0, 230)  # so that threads share a step
    x, weight = t.normal(steps, batch, ways * gates * size), t.normal(ways * gates * size, size) / size
    states, extra = [t.normal(ways, batch, size) for _ in range(2)], t.normal(ways, extras * size)
    lengths = t.rng.integers(0, steps + 1, batch)
    functions = ",".join(["sigmoid 0 0", "tanh 0 0", "tanh 0 0"][:count] * ways)
    options = {"cell": cell, "direction": direction, "functions": functions, "clip": clip}
    expected = OPS["Recur"].meaning(x, weight, *states, lengths, extra if extras else None, **options)
    call = calls.recur((steps, batch, size), cell, direction, clip, recurrent.functions_in(functions), [1, extras > 0])
    panels = stored_bytes(lay_out(weight, layouts.panel_layout(weight.shape, 1, False), 1, False, None, None))
    results = t.run(call, x, panels, lengths, extra, np.zeros_like(expected[0]), *states)[4:]
    for actual, wanted in zip(results, expected[: 3 if "lstm" in cell else 2], strict=False):
        close(actual, wanted)


def suppression(t):
    count, threshold = t.length(), t.pick(None, 0.0)
    lows, scores, most = t.rng.integers(0, 9, (count, 2)), t.normal(3, count).round(1), min(t.pick(1, 3, 1000), count)
    highs, expected = lows + t.rng.integers(1, 9, (count, 2)), []
    areas = (highs - lows).prod(1)
    for own in scores:
        kept = []
        for box in np.argsort(-own, kind="stable"):
            shared = (np.minimum(highs[kept], highs[box]) - np.maximum(lows[kept], lows[box])).clip(0).prod(1)
            is_free = (shared / (areas[kept] + areas[box] - shared) <= 0.2345).all()
            kept += [box] * bool(is_free and (threshold is None or own[box] > threshold))
        expected.append([*kept, *[-1] * most][:most])
    call, boxes = calls.suppress((1, 3, count), most, 0.2345, threshold), np.hstack([lows, highs]).astype(F32)
    assert t.run(call, boxes, scores, np.zeros((3, most), np.int64))[2].tolist() == expected


def rankings(t):
    x, largest = t.normal(t.pick(1, 3), t.pick(t.length(), 1000), t.pick(1, 1, 5)).round(1), t.pick(0, 1)
    count = min(t.pick(1, 2, 20, 1000), x.shape[1])
    expected = OPS["TopK"].meaning(x, np.array(count), axis=1, largest=largest)
    found = t.run(calls.top(x.shape, count, largest), x, *[np.zeros(y.shape, y.dtype) for y in expected])[1:]
    np.testing.assert_array_equal(found, expected)


def running_sums(t):
    x, options = t.normal(t.pick(1, 3), t.length(), t.pick(t.length(), 1030)), [t.pick(0, 1), t.pick(0, 1)]
    expected = OPS["CumSum"].meaning(x, np.array(1), exclusive=options[0], reverse=options[1])
    close(t.run(calls.running_sum(x.shape, F32, *options), x, x)[1], expected)
    close(t.run(calls.log_softmax(len(x), x[0].size), x, x)[1], OPS["LogSoftmax"].meaning(x, axis=1, flattens=1))


def samples(t):
    x, grid = t.normal(2, t.pick(1, 3), t.length(), t.length()), t.normal(2, t.length(), 3, 2)
    options = {
        "mode": t.pick("linear", "nearest"),
        "padding_mode": t.pick("zeros", "border"),
        "align_corners": t.pick(0, 1),
    }
    expected = OPS["GridSample"].meaning(x, grid, **options)
    call = calls.grid_sample(dense(x.shape), grid[0].size // 2, *options.values())
    close(t.run(call, x, grid, np.zeros(expected.shape, F32))[2], expected)


def functions(t):
    x = t.normal(t.length()) * F32.type(t.pick(1e-20, 0.3, 1, 100))
    x[0] = t.pick(0, 1, -1, np.inf, np.nan)
    for name in ("Atan", "Asin", "Acos", "Erf", "Softsign"):
        y = t.run(calls.elementwise(f"{name.lower()} f4 f4", [dense(x.shape)] * 2), x, x)[0]
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(y, OPS[name].meaning(x.astype(float)), rtol=6e-7)
    bits = t.rng.integers(2**32, size=(2, 1000), dtype=np.uint32).view(F32)
    wide, line = np.float32(2.0 ** t.rng.uniform(-27, 17, 1000)), [dense((1000,))]
    with np.errstate(all="ignore"):
        for a, b in (bits, (wide, -wide[::-1].copy())):
            np.testing.assert_array_equal(
                t.run(calls.elementwise("fmod f4 f4 f4", line * 3), a, a, b)[0], np.fmod(a, b)
            )
            halves = t.run(calls.elementwise("cast f2 f4", line * 2), np.zeros(1000, "f2"), b)[0]
            np.testing.assert_array_equal(halves, b.astype("f2"))


def few_rows(t):
    rows, depth, columns = t.pick(1, 2, 4, 30), t.pick(t.length(), 4100), t.pick(1, t.length(), 300)
    left, right = (
        t.normal(2, rows, depth),
        t.pick(t.normal(2, depth, columns), t.normal(2, columns, depth).swapaxes(1, 2)),
    )
    arrays = np.zeros((2, rows, columns), F32), left, right
    close(t.run(calls.matmul(*views(*arrays)), *arrays)[0], left.astype(float) @ right)


def blocked_matrix(t):
    bits, block, outputs = t.pick(4, 8), t.pick(8, 16, 32, 32, 40, 64, 96, 256), t.length()
    inputs = t.pick(1, 3) * block - t.pick(0, 0, 5)
    sizes, scale_type = (outputs, -(-inputs // block)), t.pick(np.float16, F32)
    values = t.pick(t.bytes(outputs, inputs), np.full((outputs, inputs), 255, U8)) >> 8 - bits
    zeros = t.pick(np.array(1 << bits - 1), t.bytes(*sizes) >> 8 - bits)
    matrix = blocked.from_integers(values, scales := t.normal(*sizes).astype(scale_type), zeros, bits, block)
    by_block = [np.broadcast_to(x, sizes).astype(float).repeat(block, 1)[:, :inputs] for x in (zeros, scales)]
    own_block = block_of(*matrix)
    form = layer_calls.BlockedForm(bits, matrix.scales.dtype.name, matrix.zeros is not None, own_block)
    numbers = matrix.scales, matrix.scales if matrix.zeros is None else matrix.zeros
    return matrix.values, numbers, form, (values - by_block[0]) * by_block[1]


def blocked_layer(t):
    """The source is made of what bytes hold exactly, so the rounding changes nothing."""
    values, numbers, form, weight = blocked_matrix(t)
    rows, (outputs, inputs), rounds = t.length(), weight.shape, t.pick(False, True, True)
    span = form.block if form.bits == 8 or form.block < 32 else math.gcd(form.block, 32)
    levels = t.pick(t.rng.integers(-63, 64, (rows, inputs)), np.full((rows, inputs), t.pick(63, -63)))
    levels[:, ::span], levels[:, 1::span] = t.pick(127, -127), 0
    x = (levels * 2.0 ** t.rng.integers(-3, 4, (rows, inputs // span + 1)).repeat(span, 1)[:, :inputs]).astype(F32)
    (source, pitch), bias = t.with_gaps(x), t.normal(outputs)

    def run(rows):
        call = layer_calls.blocked(
            layer_calls.LayerSizes(rows, 1, inputs, outputs, pitch, outputs), form, rounds, True, ()
        )
        return t.run(call, source[:rows], values, bias, np.zeros((rows, outputs), F32), *numbers)[3]

    np.testing.assert_allclose(
        y := run(rows), x @ weight.T + bias, rtol=1e-6, atol=(3e-7 if rounds else 1e-5) * (abs(x) @ abs(weight).T).max()
    )
    assert not rounds or (run(1) == y[:1]).all()


def table_rows(t):
    values, numbers, form, weight = blocked_matrix(t)
    indices = t.rng.integers(-len(weight), len(weight), t.length())
    result = np.zeros_like(weight[indices], F32)
    close(
        t.run(layer_calls.table_rows(weight.shape, len(indices), form), values, indices, result, *numbers)[2],
        weight[indices],
        1e-7,
    )
    table = weight.astype(t.pick(F32, BF16, np.float16))
    panels = lay_out(
        table, layouts.panel_layout(table.shape, 1, False, to_data_type(table.dtype), False), 1, False, None, None
    )
    call = layer_calls.table_rows(table.shape, len(indices), table.dtype.name)
    assert (t.run(call, stored_bytes(panels), indices, result)[2] == table[indices]).all()


def layer_from_halves(t):
    axes, batch, groups, inputs, outputs = t.axes(), t.pick(1, 1, 3, 20), t.pick(1, 1, 2), t.pick(2, 17, 90), t.length()
    weight = t.normal(groups * outputs, inputs, *[axis.kernel for axis in axes]) * F32.type(t.pick(1, 1e-5))
    weight, groups = weight.astype(t.pick(BF16, np.float16)), groups if axes else 1
    x, outputs = t.normal(batch, *[axis.size for axis in axes], groups * inputs), len(weight) // groups
    sizes = layer_calls.LayerSizes(batch, groups, inputs, outputs, groups * inputs, len(weight), axes)
    results = []
    for stored in (weight, weight.astype(F32)):
        layout = layouts.panel_layout(stored.shape, groups, False, to_data_type(stored.dtype), False)
        builder, y = ProgramBuilder(4), np.zeros((batch, *[axis.result for axis in axes], len(weight)), F32)
        layer_calls.add_layer(builder, sizes, False, False, (), *map(Place, range(4)), stored_as=stored.dtype.name)
        results.append(
            t.run_steps(builder.steps, [x, stored_bytes(lay_out(stored, layout, groups, False, None, None)), x, y])[3]
        )
    np.testing.assert_array_equal(*results)


SWEEPS = [layer, winograd_layer, steps, narrow_layer, pool, copy, elementwise]
SWEEPS += [conversions, along_an_axis, normalize, resize, products, sines, ranges, recurrences, suppression]
SWEEPS += [blocked_layer, table_rows, layer_from_halves, few_queries, rotations, scatters]
SWEEPS += [rankings, running_sums, samples, functions, few_rows]

if __name__ == "__main__":
    for sweep, seed in itertools.product(SWEEPS, range(int(sys.argv[2]))):
        sweep(Trial(seed, sys.argv[1]))
    print("all passed")
