import copy
import io
import multiprocessing
import pickle
import pickletools

import numpy as np
import pytest
import torch
from support import assert_same_bits, normal, run_code

import mkldnn_py as mk


@pytest.fixture
def packed(rng):
    return mk.reorder_conv2d_weight(normal(rng, 60, 32, 3, 3), padding=((1, 2), 0), groups=2)


def assert_same_tensor(actual, expected):
    assert (actual.desc, actual.role, actual.raw) == (expected.desc, expected.role, expected.raw)
    assert_same_bits(actual.to_dense(), expected.to_dense())


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_round_trip_names_only_restore(packed, protocol):
    named = []

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return super().find_class(module, name)

    assert_same_tensor(Watcher(io.BytesIO(pickle.dumps(packed, protocol))).load(), packed)
    assert named == ["mkldnn_py._restore"]


def test_out_of_band_is_zero_copy(packed):
    buffers = []
    data = pickle.dumps(packed, 5, buffer_callback=buffers.append)
    assert "NEXT_BUFFER" in [op.name for op, _, _ in pickletools.genops(data)]
    assert np.shares_memory(pickle.loads(data, buffers=buffers).raw, packed.raw)
    assert_same_tensor(pickle.loads(data, buffers=[memoryview(b"\0" + bytes(packed.raw))[1:]]), packed)


def test_copies_and_torch_save(packed, tmp_path):
    torch.save(packed, tmp_path / "w.pt")
    for twin in (copy.copy(packed), copy.deepcopy(packed), torch.load(tmp_path / "w.pt", weights_only=False)):
        assert_same_tensor(twin, packed)


def test_a_spawned_process(packed):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same_tensor(pool.apply(copy.copy, (packed,)), packed)


def test_loading_does_not_reorder(packed, tmp_path):
    (tmp_path / "w.pkl").write_bytes(pickle.dumps(packed))
    mk.save(tmp_path / "w.safetensors", {"w": packed})
    code = "import pickle; print(pickle.load(open(sys.argv[1], 'rb')), mk.load(sys.argv[2])['w'], mk.stats())"
    log = run_code(code, tmp_path / "w.pkl", tmp_path / "w.safetensors", ONEDNN_VERBOSE="1")
    assert log.count(packed.layout) == 2
    assert "reorder" not in log
    assert "'cache_entries': 0" in log


def test_damage_is_noticed(packed):
    data = bytearray(pickle.dumps(packed))
    data[len(data) // 2] ^= 1
    with pytest.raises(mk.ArtifactError, match="checksum"):
        pickle.loads(data)
