"""Random models against ONNX's reference evaluator."""

import pytest
from hypothesis import given, note
from random_models import RandomModel
from support import scaled_examples, seeds

import mkldnn_py as mk

pytestmark = pytest.mark.isa


@scaled_examples(0.5)
@given(seeds)
def test_random_models(rng):
    model = RandomModel(rng)
    outputs = model.grow(int(rng.integers(2, 14)))
    mk.set_num_threads(int(rng.integers(1, 4)))
    note(f"{outputs} {[(node.op_type, *node.input, model.shape(node.output[0])) for node in model.nodes]}")
    steps = model.check(*outputs, tolerance=2e-4)[1]
    assert [step for step in steps if step.repack] == []
