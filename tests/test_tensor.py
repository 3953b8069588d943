import array
import gc
import tracemalloc

import numpy as np
import pytest
import torch
from support import BF16, DTYPES, assert_same_bits, normal, random_bits

import mkldnn_py as mk


class OnlyDLPack:
    def __init__(self, source, device=(1, 0)):
        self.source, self.device = source, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self):
        return self.source.__dlpack__()


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        np.asfortranarray,
        memoryview,
        mk.from_dense,
        lambda x: mk.from_dense(x, layout="aB8b"),
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x.T.copy()).T,
        lambda x: torch.tensor(x).to_mkldnn(),
        lambda x: torch.tensor(-1j * x).conj().imag,
        lambda x: OnlyDLPack(np.asfortranarray(x)),
        lambda x: OldDLPack(torch.tensor(np.vstack([x, x]))[len(x) :]),
    ],
)
def test_kinds_of_input(rng, make):
    values = normal(rng, 5, 7)
    assert_same_bits(mk.from_dense(make(values)).to_dense(), values)


def test_buffers_scalars_and_bf16():
    assert mk.from_dense(b"\1\2").to_dense().tolist() == [1, 2]
    assert mk.from_dense(array.array("i", [3, 4])).to_dense().tolist() == [3, 4]
    assert_same_bits(mk.to_dense(mk.from_dense(np.float32(2.5))), np.array(2.5, np.float32))
    source = torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16).T
    for value in (source, OnlyDLPack(source)):
        assert_same_bits(mk.from_dense(value).to_dense(), np.array([[1.5, 3], [-2, 4]], BF16))


def test_strided_input_is_not_made_contiguous_first(rng):
    view = normal(rng, 1024, 2048)[::2, ::-2]
    tracemalloc.start()
    mk.from_dense(view, layout="AB8b8a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < view.nbytes / 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.zeros(2), "float64.*dtype="),
        (lambda: torch.zeros(2, dtype=torch.int64), "int64.*dtype="),
        (lambda: np.zeros(2, np.complex64), "complex64"),
        (lambda: np.zeros((1,) * 13, np.float32), "13 axes"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.zeros(2, device="meta"), "meta"),
        (lambda: OnlyDLPack(None, (2, 0)), "CUDA"),
        (lambda: np.ma.array(np.float32([1, 2]), mask=[0, 1]), "masked"),
        (lambda: None, "NoneType"),
        (lambda: "text", "str"),
        (lambda: [[1], [2, 3]], "not an array"),
    ],
)
def test_refused_input(make, message):
    with pytest.raises(mk.Error, match=message):
        mk.from_dense(make())


def test_a_tensor_shares_nothing_that_can_be_written():
    source = np.float32([1, 2])
    tensor = mk.from_dense(source)
    source[0] = tensor.to_dense()[0] = 9
    torch.from_dlpack(tensor)[0] = 9
    assert tensor.to_dense().tolist() == [1, 2]
    assert tensor.raw.readonly
    assert memoryview(tensor).readonly
    for view in (np.asarray(tensor), tensor.raw.obj):
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.setflags(write=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_strided_tensor_exports_in_place(rng, dtype):
    values = random_bits(rng, (2, 3, 4, 5), dtype)
    tensor = mk.from_dense(values, layout="nhwc")
    address = np.frombuffer(tensor.raw, np.uint8).ctypes.data
    shared = torch.from_dlpack(tensor.__dlpack__(copy=False))
    assert (shared.data_ptr(), shared.stride()) == (address, (60, 1, 15, 3))
    if dtype == BF16:
        with pytest.raises(BufferError, match="DLPack"):
            memoryview(tensor)
    else:
        assert np.asarray(memoryview(tensor)).ctypes.data == address
        assert not np.from_dlpack(tensor, copy=False).flags.writeable
    del tensor
    gc.collect()
    assert_same_bits(shared.contiguous().view(torch.uint8).numpy().view(dtype), values)


@pytest.mark.parametrize("export", [memoryview, np.asarray, np.from_dlpack])
def test_a_blocked_tensor_points_to_to_dense(export):
    with pytest.raises(BufferError, match="to_dense"):
        export(mk.from_dense(np.ones((3, 3), np.float32), layout="Ab8a"))


@pytest.mark.parametrize("count", [1, 1000, 100_000, 10_000_000])
def test_memory_is_aligned_and_given_back(count):
    before = mk.stats()["live_bytes"]
    tensor = mk.from_dense(np.ones(count, np.float32))
    assert np.frombuffer(tensor.raw, np.uint8).ctypes.data % 64 == tensor.to_dense().ctypes.data % 64 == 0
    del tensor
    assert mk.stats()["live_bytes"] <= before


def test_blocks_of_the_arena_never_overlap(rng):
    live = {}
    for step in range(1500):
        slot = int(rng.integers(40))
        if slot in live:
            value, tensor = live[slot]
            assert (np.asarray(tensor)[::997] == value).all()
        live[slot] = step, mk.from_dense(np.broadcast_to(np.int32(step), int(2 ** rng.uniform(12, 21))))


def test_from_buffer():
    desc = mk.MemoryDesc((3, 2), "s8", "Ab4a")
    data = bytearray([1, 3, 5, 0, 2, 4, 6, 0])
    tensor = mk.from_buffer(data, desc)
    data[0] = 9
    assert tensor.to_dense().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert np.shares_memory(mk.from_buffer(tensor.raw, desc).raw, tensor.raw)
    writable = mk.from_dense(data).to_dense()
    assert np.shares_memory(mk.from_buffer(writable, desc, copy=False).raw, writable)
    with pytest.raises(ValueError, match="7 bytes"):
        mk.from_buffer(data[:7], desc)
    with pytest.raises(ValueError, match="padding"):
        mk.from_buffer(bytes([1, 3, 5, 0, 2, 4, 6, 7]), desc)


def test_every_padding_byte_is_checked():
    ones = mk.from_dense(np.ones((5, 3), np.uint8), layout="AB2b4a2b")
    for position in np.flatnonzero(np.frombuffer(ones.raw, np.uint8) == 0):
        data = bytearray(ones.raw)
        data[position] = 1
        with pytest.raises(ValueError, match="padding"):
            mk.from_buffer(data, ones.desc)


def test_to_layout_refuses_another_shape_or_type():
    tensor = mk.from_dense(np.ones((2, 3), np.float32))
    for layout in (mk.MemoryDesc((3, 2), "f32"), mk.MemoryDesc((2, 3), "s8"), "nchw", 5):
        with pytest.raises(mk.Error, match="layout"):
            tensor.to_layout(layout)
