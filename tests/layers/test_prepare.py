"""Prepared layers on activations in every layout, against torch in float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, note
from reference import assert_close, f64, random_case, random_weight
from support import normal, seeds

import mkldnn_py as mk
from mkldnn_py.layers.chain import NO_STEPS, operand_kind
from mkldnn_py.layers.operator import Operator
from mkldnn_py.onednn.choice import LayerCall
from mkldnn_py.onednn.panels import panel_layout
from mkldnn_py.values.post_op import PostOp
from mkldnn_py.values.views import CHANNELS_LAST, PLANAR

pytestmark = [pytest.mark.isa, pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")]
GUARD = 64


def laid_out(array, layout):
    """A flat copy in `layout`, with NaN behind it."""
    blocks = array.reshape(len(array), -1, layout or array.shape[1], *array.shape[2:])
    return np.append(np.moveaxis(blocks, 2, -1), np.full(GUARD, np.nan, np.float32))


def random_layout(rng, channels):
    return int(rng.choice([CHANNELS_LAST, PLANAR, *[block for block in (8, 8, 16, 16) if channels % block == 0]]))


def random_steps(rng, y, layout):
    chain = NO_STEPS
    for _ in range(rng.integers(4)):
        if rng.random() < 0.4:
            chain, y = chain.then(PostOp("relu")), y.relu()
            continue
        some = [size if rng.random() < 0.5 else 1 for size in y.shape]
        shape = [y.shape, y.shape, (1, y.shape[1], *[1] * (y.ndim - 2)), (1,) * y.ndim, some][rng.integers(5)]
        name, operand = str(rng.choice(["add", "add", "mul"])), normal(rng, *shape)
        kind = operand_kind(*[np.moveaxis(np.asarray(value), 1, -1).shape for value in (operand, y)])
        chain = chain.then_with(name, laid_out(operand, layout if kind == "full" else CHANNELS_LAST), kind)
        y = getattr(torch, name)(y, f64(operand))
    return chain, y


@given(seeds)
def test_any_layouts(rng):
    case = random_case(rng, ("conv", "conv", "conv", "transposed"))
    case.input = (1, *case.input)[-len(case.weight) :]
    x, weight, bias = normal(rng, *case.input), random_weight(rng, case), normal(rng, case.outputs)
    layouts = random_layout(rng, x.shape[1]), random_layout(rng, case.outputs)
    chain, expected = random_steps(rng, case.expected(x, weight, bias), layouts[1])
    result = laid_out(np.full(expected.shape, np.nan, np.float32), layouts[1])
    if chain.residual is not None and rng.random() < 0.7:
        result, chain = chain.residual, chain.summing_in_place()
    mk.set_num_threads(int(rng.integers(1, 4)))
    packed = case.pack(weight)
    operator = Operator("test", packed, packed.role, False)
    note(f"{case}, layouts {layouts}, {chain.post_ops}, {mk.get_num_threads()} threads")
    prepared = operator.prepare(x.shape, mk.DataType.f32, True, chain.post_ops, *layouts)
    note(prepared.choice.kernel)
    operator.run(prepared, laid_out(x, layouts[0]), bias, result, chain.operands)
    assert_close(result, laid_out(expected.numpy(), layouts[1]))


@pytest.mark.parametrize(("shape", "groups"), [((32, 32, 3, 3), 1), ((32, 32, 1, 1), 1), ((32, 1, 3, 3), 32)])
def test_blocked_activations_reach_the_kernel_as_they_lie(shape, groups):
    weight = mk.reorder_conv2d_weight(np.ones(shape, np.float32), groups=groups)
    block = weight.desc.blocks[-1][1]
    call = (1, 32, 9, 9), mk.DataType.f32, False, (PostOp("linear", 2, 1),), block, block
    choice = Operator("test", weight, weight.role, False).prepare(*call).choice
    problem = choice.request.problem
    assert (problem.src_layout, problem.dst_layout, choice.fused, choice.repack) == (block, block, 1, None)


@given(seeds)
def test_our_own_kernels(rng):
    case = random_case(rng, ("conv", "conv", "conv", "transposed", "linear"))
    case.input = (
        (1, *case.input)[-len(case.weight) :] if case.kind != "linear" else (math.prod(case.input[:-1]), case.input[-1])
    )
    x, weight = normal(rng, *case.input), random_weight(rng, case)
    bias = normal(rng, case.outputs) if rng.random() < 0.7 else None
    chain, expected = random_steps(rng, case.expected(x, weight, bias), CHANNELS_LAST)
    result = laid_out(np.full(expected.shape, np.nan, np.float32), CHANNELS_LAST)
    if chain.residual is not None and rng.random() < 0.7:
        result, chain = chain.residual, chain.summing_in_place()
    mk.set_num_threads(int(rng.integers(1, 6)))
    general, layout = case.pack(weight), int(rng.choice([CHANNELS_LAST, PLANAR]))
    packed = general.to_layout(panel_layout(case.weight, general.role.geometry))
    operator = Operator("test", packed, packed.role, False)
    note(f"{case}, layout {layout}, {chain.post_ops}, {mk.get_num_threads()} threads")
    prepared = operator.prepare(
        *LayerCall(x.shape, mk.DataType.f32, bias is not None, chain.post_ops, layout, panels_first=True)
    )
    assert prepared.choice.kernel.startswith("panels")
    operator.run(prepared, laid_out(x, layout), bias, result, chain.operands)
    assert_close(result, laid_out(expected.numpy(), CHANNELS_LAST))
