import numpy as np
import pytest

import mkldnn_py as mk
from mkldnn_py.engine import Program, calls
from mkldnn_py.engine.builder import alone
from mkldnn_py.values.views import View, dense

NINE = np.full(1, 9, np.uint8)
FILL = calls.fill(8, 1)


def test_values_pass_through_the_workspace_and_the_host():
    def double(threads, result, source):
        result[:] = 2 * source

    copy, values, result = calls.copy(dense((4,)), dense((4,)), 1), np.arange(4, dtype=np.uint8), np.zeros(7, np.uint8)
    steps = [
        (copy, [(-1, 64), (values, 0)]),
        (calls.fill(2, 1), [(-1, 65), (NINE, 0)]),
        (calls.on_host(double, (4, 4), 1, "double"), [(-2, 0), (-1, 64)]),
        (copy, [(0, 3), (-2, 0)]),
    ]
    Program(1, steps).execute(result)
    assert result.tolist() == [0, 0, 0, 0, 18, 18, 6]


def filling(base, offset=0):
    return Program(1, [(FILL, [(base, offset), (NINE, 0)])])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: filling(0).execute(np.zeros(7, np.uint8)), "span 8 writable"),
        (lambda: filling(0).execute(np.zeros(8, np.uint8)[::-1]), "span 8 writable"),
        (lambda: filling(0).execute(np.frombuffer(bytes(8))), "span 8 writable"),
        (lambda: filling(0).execute(np.array([None])), "span 8 writable"),
        (lambda: filling(0, 1).execute(np.zeros(8, np.uint8)), "span 9 writable"),
        (
            lambda: filling(-1).execute(None, workspace=mk.engine._memory.empty((7,), NINE.dtype)),
            "workspace must span 64",
        ),
        (lambda: filling(np.zeros(8)), "only read"),
        (lambda: filling(1), "arguments that exist"),
        (lambda: filling(0, -1), "offsets"),
        (lambda: Program(1, [(calls.fill(2, 4), [(0, 2), (np.zeros(1), 0)])]), "aligned"),
        (lambda: Program(1, [(calls.fill(2, 4), [(0, 0), (np.zeros(8, np.uint8)[1:], 0)])]), "aligned"),
        (lambda: alone(FILL, 1), "number of arguments"),
        (lambda: alone(calls.fill(2**70, 1), 2), "limit"),
        (lambda: alone(calls.Call("unheard of"), 0), "no such operator"),
        (lambda: alone(calls.copy(dense((4,)), View((4,), (-1,), 2), 4), 2), "begin inside"),
    ],
)
def test_no_program_reaches_other_memory(attempt, message):
    with pytest.raises(mk.Error, match=message):
        attempt()
