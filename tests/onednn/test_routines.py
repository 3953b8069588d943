import numpy as np
import pytest
from hypothesis import given
from support import normal, seeds

import mkldnn_py as mk
from mkldnn_py.onednn._loops import Copy, Elementwise, Fill
from mkldnn_py.onednn._routine import Sequence
from mkldnn_py.values.views import View, dense


def view_of(array, base):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(array.shape, strides, (array.ctypes.data - base.ctypes.data) // array.itemsize)


@pytest.mark.isa
@given(seeds)
def test_strided_loops(rng):
    mk.set_num_threads(int(rng.integers(1, 4)))
    shape = tuple(rng.choice([1, 2, 7, 16, 45], rng.integers(4)).tolist()) + (int(rng.choice([1, 9, 5000])),) * int(
        rng.random() < 0.3
    )
    shape = shape if np.prod(shape) < 1e6 else shape[-2:]
    order = rng.permutation(len(shape))
    a, b = (
        normal(rng, *np.array(shape, int)[order]),
        normal(rng, *[size if rng.random() < 0.5 else 1 for size in shape]),
    )
    a, b = np.asarray(a), np.asarray(b)
    left = a.transpose(np.argsort(order))[(*[slice(None, None, rng.choice([1, -1])) for _ in shape], ...)]
    result = np.empty(shape, np.float32)
    Copy(view_of(left, a), dense(shape), 4).execute(a, result)
    np.testing.assert_array_equal(result, left)
    views = [dense(shape), view_of(left, a), dense(b.shape).broadcast(shape)]
    Elementwise("sub", views, [a.dtype] * 3).execute(result, a, b)
    np.testing.assert_array_equal(result, left - b)


def test_a_sequence_passes_values_through_its_workspace():
    copy, values, result = Copy(dense((4,)), dense((4,)), 1), np.arange(4, dtype=np.uint8), np.zeros(7, np.uint8)
    calls = [(copy, [(values, 0), (None, 64)]), (Fill(2, bytes([9])), [(None, 65)]), (copy, [(None, 64), (0, 3)])]
    Sequence(1, calls).execute(result)
    assert result.tolist() == [0, 0, 0, 0, 9, 9, 3]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Fill(8, b"x").execute(np.zeros(7, np.uint8)), "span 8 writable"),
        (lambda: Fill(8, b"x").execute(np.zeros(8, np.uint8)[::-1]), "span 8 writable"),
        (lambda: Fill(8, b"x").execute(np.frombuffer(bytes(8))), "span 8 writable"),
        (lambda: Fill(8, b"x").execute(np.array([None])), "span 8 writable"),
        (lambda: Sequence(1, [(Fill(8, b"x"), [(0, 1)])]).execute(np.zeros(8, np.uint8)), "span 9 writable"),
        (lambda: Sequence(0, [(Fill(8, b"x"), [(np.zeros(8), 0)])]), "cannot be written"),
        (lambda: Sequence(1, [(Fill(8, b"x"), [(1, 0)])]), "no argument 1"),
        (lambda: Sequence(1, [(Fill(8, b"x"), [(0, -1)])]), "offset"),
        (lambda: Copy(View((4,), (-1,), 2), dense((4,)), 4), "before its array"),
    ],
)
def test_no_routine_reaches_other_memory(attempt, message):
    with pytest.raises(mk.Error, match=message):
        attempt()
