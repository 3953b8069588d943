"""Real exports with free sizes, against ONNX Runtime."""

import free_exports
import numpy as np
import onnxruntime
import pytest
from building import assert_near

import mkldnn_py as mk

pytestmark = pytest.mark.filterwarnings("ignore")
QUICK = ("Llama", "SegFormer")


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [
        pytest.param(name, dynamo, marks=[pytest.mark.large] * (dynamo or name not in QUICK))
        for name in free_exports.EXPORTS
        for dynamo in (False, True)
    ],
)
def test_two_hundred_shapes_run_on_the_stored_program(tmp_path, rng, name, dynamo):
    make_feed = free_exports.write(free_exports.EXPORTS[name], source := str(tmp_path / "model.onnx"), dynamo=dynamo)
    mk.compile_network(source, tmp_path / "net")
    network, session, seen = mk.Network(tmp_path / "net"), onnxruntime.InferenceSession(source), set()
    while len(seen) < 200:
        feed = make_feed(rng)
        seen.add(tuple(map(np.shape, feed.values())))
        results = network.run(None, feed)
        for y, expected in zip(results, session.run(None, feed), strict=True) if len(seen) % 8 == 0 else ():
            assert_near(y, expected, 1e-4)
    assert network._programs.made == 1
    assert not any(step.in_numpy for step in network.explain(**feed))
