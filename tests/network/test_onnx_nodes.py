"""The onnx package's own node tests. Each passes, or is refused; none gives a wrong value."""

import collections
import re
import unittest

import onnx.backend.test
import pytest
from building import compiled
from onnx.backend.base import Backend, BackendRep

import mkldnn_py as mk

# This is a chain of float16 ops. Two results differ from the expected ones in their last bit.
TOLERANCES = {"test_attention_4d_causal_fp16_expanded": {"rtol": 2e-3}}
# What networks do not claim: other ops, types and kinds of value.
NOT_OURS = "it is not supported|are not supported|no type|not declared as a tensor|its opset is|Dropout node"
DRAWS = "bernoulli"  # these expect the numbers of one generator, which ONNX does not prescribe


class Prepared(BackendRep):
    def __init__(self, model):
        self.network = compiled(model)

    def run(self, inputs, **options):
        return self.network.run(None, {port.name: x for port, x in zip(self.network.inputs, inputs, strict=True)})


class Networks(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def outcomes_of(pattern):
    cases = onnx.backend.test.BackendTest(Networks, test_kwargs=TOLERANCES).test_cases["OnnxBackendNodeModelTest"]
    outcomes = collections.defaultdict(list)
    for name in (name for name in dir(cases) if name.endswith("_cpu") and re.search(pattern, name)):
        try:
            getattr(cases(name), name)()
            outcomes["passed"].append(name)
        except mk.Error as error:
            outcomes["not ours" if re.search(NOT_OURS, str(error)) else "refused"].append(name)
        except unittest.SkipTest:
            outcomes["not ours"].append(name)
        except AssertionError:
            outcomes["wrong"].append(name)
    print({outcome: len(names) for outcome, names in outcomes.items()}, outcomes["refused"])
    return outcomes


def test_node_cases():
    outcomes = outcomes_of(f"^(?!.*{DRAWS})")
    assert outcomes["wrong"] == []
    assert len(outcomes["passed"]) >= 1700
    assert len(outcomes["refused"]) <= 2


@pytest.mark.parametrize(
    "ops",
    [
        "lstm|gru|rnn",
        "test_nonzero|nonmax|compress|unique|range|slice|top_k|test_expand",
        "test_if_cpu|loop11|scan9",
        "stft|dft",
        "gridsample|roialign|deform_conv|col2im",
    ],
)
def test_every_case_of_these_passes(ops):
    outcomes = outcomes_of(f"^(?!.*string).*({ops})")
    assert outcomes.pop("passed")
    assert [name for names in outcomes.values() for name in names] == []


def test_quantized_cases():
    outcomes = outcomes_of("quantizelinear|qlinear|integer")
    assert outcomes["wrong"] == outcomes["refused"] == []
    assert [name for name in outcomes["not ours"] if not re.search("int[24]|float[468]|e[2-5]m[1-3]", name)] == []
    assert len(outcomes["passed"]) >= 25
