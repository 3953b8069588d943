"""Prepared layers with any steps, against torch in float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, note
from reference import assert_close, f64, random_case, random_weight
from support import normal, seeds

import mkldnn_py as mk
from mkldnn_py.engine.layouts import panel_layout
from mkldnn_py.layers.operator import Operator
from mkldnn_py.values.post_op import NO_STEPS, PostOp, operand_kind

pytestmark = [pytest.mark.isa, pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")]
GUARD = 64


def laid_out(array):
    """A flat copy with its channels last, and with NaN behind it."""
    return np.append(np.moveaxis(array, 1, -1), np.full(GUARD, np.nan, np.float32))


def random_steps(rng, y):
    chain = NO_STEPS
    for _ in range(rng.integers(4)):
        if rng.random() < 0.4:
            chain, y = chain.then(PostOp("relu")), y.relu()
            continue
        some = [size if rng.random() < 0.5 else 1 for size in y.shape]
        shape = [y.shape, y.shape, (1, y.shape[1], *[1] * (y.ndim - 2)), (1,) * y.ndim, some][rng.integers(5)]
        name, operand = str(rng.choice(["add", "add", "mul"])), normal(rng, *shape)
        kind = operand_kind(*[np.moveaxis(np.asarray(value), 1, -1).shape for value in (operand, y)])
        chain = chain.then_with(name, laid_out(operand), kind)
        y = getattr(torch, name)(y, f64(operand))
    return chain, y


@given(seeds)
def test_any_steps_on_either_kind_of_kernel(rng):
    case = random_case(rng, ("conv", "conv", "conv", "transposed", "linear"))
    case.input = (
        (1, *case.input)[-len(case.weight) :] if case.kind != "linear" else (math.prod(case.input[:-1]), case.input[-1])
    )
    x, weight = normal(rng, *case.input), random_weight(rng, case)
    bias = normal(rng, case.outputs) if rng.random() < 0.7 else None
    chain, expected = random_steps(rng, case.expected(x, weight, bias))
    result = laid_out(np.full(expected.shape, np.nan, np.float32))
    if chain.residual is not None and rng.random() < 0.7:
        result, chain = chain.residual, chain.summing_in_place()
    mk.set_num_threads(int(rng.integers(1, 6)))
    packed, is_ours = case.pack(weight), rng.random() < 0.4
    if is_ours:
        packed = packed.to_layout(panel_layout(case.weight, packed.groups, packed.transposed))
    operator = Operator("test", packed, packed.role, False)
    prepared = operator.prepare(x.shape, mk.DataType.f32, bias is not None, chain.post_ops)
    note(f"{case}, {prepared.choice.kernel}, {chain.post_ops}, {mk.get_num_threads()} threads")
    assert prepared.choice.kernel.startswith("panels") or not is_ours
    operator.run(prepared, laid_out(x), bias, result, chain.operands)
    assert_close(result, laid_out(expected.numpy()))
