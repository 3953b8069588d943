import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES, assert_same_bits, blocked_bytes, random_bits, restride, run_code, seeds

import mkldnn_py as mk

pytestmark = pytest.mark.isa


@st.composite
def shapes(draw):
    shape, room = [], 60_000
    for _ in range(draw(st.integers(0, 5) | st.integers(0, 12))):
        shape.append(min(draw(st.sampled_from([1, 2, 3, 7, 8, 9, 16, 24, 33, 64, 130, 0])), max(room, 1)))
        room //= max(shape[-1], 1)
    return tuple(shape)


@st.composite
def layouts(draw, rank):
    block = st.tuples(st.integers(0, max(rank - 1, 0)), st.sampled_from([2, 3, 4, 8, 16]))
    blocks = draw(st.lists(block, max_size=min(rank, 3) if rank < 7 else 1))
    letters = [chr((65 if axis in dict(blocks) else 97) + axis) for axis in draw(st.permutations(range(rank)))]
    return "".join(letters) + "".join(f"{size}{chr(97 + axis)}" for axis, size in blocks)


def reference(array, layout):
    """Pad, split and transpose as the layout string says, without asking the package for strides."""
    order = [ord(letter.lower()) - 97 for letter in layout[: array.ndim]]
    blocks, digits = [], ""
    for char in layout[array.ndim :]:
        if char.isdigit():
            digits += char
        else:
            blocks.append((ord(char) - 97, int(digits)))
            digits = ""
    strides, step = [0] * array.ndim, int(np.prod([size for _, size in blocks]))
    for axis in reversed(order):
        strides[axis] = step
        step *= -(-array.shape[axis] // int(np.prod([size for k, size in blocks if k == axis])))
    return blocked_bytes(array, strides, blocks)


@given(st.data(), shapes(), st.sampled_from(DTYPES), seeds)
def test_any_strides_to_any_layout_and_on_to_another(data, shape, dtype, rng):
    array = random_bits(rng, shape, dtype)
    first, second = data.draw(layouts(len(shape))), data.draw(layouts(len(shape)))
    tensor = mk.from_dense(restride(rng, array), layout=first)
    for result, layout in ((tensor, first), (tensor.to_layout(second), second)):
        assert_same_bits(np.frombuffer(result.raw, np.uint8), np.frombuffer(reference(array, layout), np.uint8))
        assert_same_bits(result.to_dense(), array)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(96, 80, 3, 3), (70, 45, 3, 2), (256, 520, 1, 1)], ids=str)
def test_real_layouts_are_bit_exact(rng, shape, dtype):
    array = random_bits(rng, shape, dtype)
    tensor = mk.from_dense(array)
    for layout in ("ABcd8b8a", "ABcd16b16a", "Acdb24a", "ABcd2b8a4b", "ABcd8b16a2b", "cdba", "Acdb64a", "abcd"):
        tensor = tensor.to_layout(layout)
        assert len({bytes(tensor.raw), bytes(mk.from_dense(array, layout=layout).raw), reference(array, layout)}) == 1
        assert_same_bits(tensor.to_dense(), array)


def test_broadcast_and_overlapping_strides():
    row = np.arange(9000, dtype=np.float32)
    for view in (np.broadcast_to(row, (7, 9000)), np.lib.stride_tricks.sliding_window_view(row, 16)):
        assert_same_bits(mk.from_dense(view, layout="Ab8a").to_dense(), view.copy())


def test_gaps_are_zero():
    tensor = mk.from_dense(np.int8([[1, 2], [3, 4]]), layout=mk.MemoryDesc((2, 2), "s8", strides=(5, 2)))
    assert list(tensor.raw) == [1, 0, 2, 0, 0, 3, 0, 4]


def test_our_transposes_equal_onednns_byte_for_byte():
    code = """
        import hashlib
        rng = np.random.default_rng(0)
        for shape in [(96, 80, 3, 3), (200, 1100, 1, 1), (70, 45, 5, 5), (2, 64, 56, 56)]:
            for dtype in (np.float32, np.int8):
                x = np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
                for layout in ("ABcd8b8a", "ABcd16b16a", "Acdb24a", "ABcd2b8a4b", "acdb", "cdba"):
                    t = mk.from_dense(x, layout=layout)
                    print("bytes", hashlib.sha1(bytes(t.raw) + t.to_dense().tobytes()).hexdigest(), flush=True)
    """
    ours, theirs = run_code(code), run_code(code, MKLDNN_PY_REORDER="onednn", ONEDNN_VERBOSE="1")
    assert theirs.count(",reorder,jit") > 48
    assert ours.splitlines() == [line for line in theirs.splitlines() if line.startswith("bytes")]
