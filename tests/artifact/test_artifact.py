import gc
import json
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors
import xxhash
from support import BF16, assert_same_bits, blocked_bytes, normal, run_code, split_safetensors

import mkldnn_py as mk


@pytest.fixture
def tensors(rng):
    return {
        "flags": np.array([True, False, True]),
        "conv": mk.reorder_conv2d_weight(normal(rng, 20, 5, 3, 3), stride=2, groups=2),
        "steps": np.array(7, np.int64),
        "odd": mk.from_dense(np.int8([1, 2, 3])),
        "half": normal(rng, 3, 2).astype(BF16).T,
        "fp8": np.ones(3, ml_dtypes.float8_e4m3fn),
        "nothing": np.zeros((0, 4), np.float32),
        "empty": mk.from_dense(np.zeros((4, 0), np.float32)),
    }


@pytest.fixture
def path(tmp_path, tensors):
    mk.save(tmp_path / "model.safetensors", tensors, {"licence": "é"})
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("mmap", [True, False])
def test_round_trip(path, tensors, mmap):
    loaded = mk.load(path, mmap=mmap)
    assert list(loaded) == list(tensors)
    assert loaded.metadata == {"licence": "é"}
    assert loaded.packed_by["onednn"] == mk.info()["onednn"]
    values = dict(loaded)
    del loaded
    gc.collect()
    for name, value in values.items():
        if isinstance(tensors[name], mk.Tensor):
            assert (value.desc, value.role, value.raw) == (tensors[name].desc, tensors[name].role, tensors[name].raw)
        else:
            assert_same_bits(value, tensors[name])
            assert value.flags.aligned
            assert not value.flags.writeable
    with open("/proc/self/maps") as maps:
        assert (str(path) in maps.read()) == mmap


def test_it_is_safetensors_and_follows_the_documented_format(path, tensors):
    with safetensors.safe_open(path, "np") as file:
        stored = file.get_tensor("conv")
        manifest = json.loads(file.metadata()["mkldnn_py"])
    record = manifest["tensors"]["conv"]
    assert (stored.dtype, stored.ndim, stored.size % 64) == (np.uint8, 1, 0)
    assert record["checksum"] == xxhash.xxh3_64_hexdigest(stored)
    desc = record["desc"]
    expected = blocked_bytes(tensors["conv"].to_dense().reshape(desc["shape"]), desc["strides"], desc["blocks"])
    assert stored.tobytes().startswith(expected)
    entries, data = split_safetensors(path)
    header = path.read_bytes()[: -len(data)]
    assert {(len(header) + entries[name]["data_offsets"][0]) % 64 for name in ("conv", "odd")} == {0}
    digits = manifest["header_checksum"]
    assert xxhash.xxh3_64_hexdigest(header.replace(digits.encode(), b"0" * 16)) == digits


def test_the_same_input_gives_the_same_file(path, tensors):
    mk.save(path.with_name("again"), tensors, {"licence": "é"})
    assert path.with_name("again").read_bytes() == path.read_bytes()


def test_one_object_is_stored_once(path, tensors):
    mk.save(path, {"a": tensors["conv"], "b": tensors["conv"]})
    loaded = mk.load(path)
    assert loaded["a"] is loaded["b"]
    assert set(split_safetensors(path)[0]) == {"__metadata__", "a"}


def test_another_instruction_set_reads_back_exactly(path):
    code = """
        weight = np.arange(32 * 32 * 9, dtype=np.float32).reshape(32, 32, 3, 3)
        mk.save(sys.argv[1], {"w": mk.reorder_conv2d_weight(weight, input_size=(1, 32, 14, 14))})
    """
    run_code(code, path, ONEDNN_MAX_CPU_ISA="SSE41")
    assert mk.load(path).packed_by["isa"] == "sse41"
    assert mk.load(path)["w"].to_dense().ravel().tolist() == list(range(32 * 32 * 9))


def test_damage_names_the_file_and_the_tensor(path):
    data = bytearray(path.read_bytes())
    data[len(data) - len(split_safetensors(path)[1])] ^= 1
    path.write_bytes(data)
    loaded = mk.load(path)
    assert "conv" in loaded
    assert loaded["steps"] == 7
    with pytest.raises(mk.ArtifactError, match="model.safetensors.*'conv'"):
        loaded["conv"]
    assert mk.load(path, verify=False)["conv"].shape == (20, 5, 3, 3)
    path.write_bytes(data[:-200])
    with pytest.raises(mk.ArtifactError, match="model.safetensors.*truncated.*'conv'"):
        mk.load(path)


def test_plain_safetensors_is_refused(tmp_path):
    from safetensors.numpy import save_file

    save_file({"w": np.ones(3)}, tmp_path / "plain")
    with pytest.raises(mk.ArtifactError, match="mkldnn-py pack"):
        mk.load(tmp_path / "plain")


@pytest.mark.parametrize(
    ("bad", "metadata", "message"),
    [
        ({"w": np.array(["a"])}, None, "'w'"),
        ({"w": None}, None, "'w'"),
        ({3: np.ones(1)}, None, "name"),
        ({"\ud800": np.ones(1)}, None, "Unicode"),
        ({"__metadata__": np.ones(1)}, None, "reserves"),
        ([np.ones(1)], None, "map names"),
        ({}, {"epoch": 3}, "epoch"),
        ({}, {"mkldnn_py": ""}, "reserved"),
    ],
)
def test_a_refused_save_leaves_the_old_file(path, bad, metadata, message):
    before = path.read_bytes()
    with pytest.raises(mk.Error, match=message):
        mk.save(path, bad, metadata)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            mk.save(sys.argv[1], {"w": np.ones(100_000)})
        except OSError as error:
            print(error)
    """
    assert str(path) in run_code(code, path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_saving_over_a_mapped_file(path, tensors):
    path.chmod(0o600)
    loaded = mk.load(path)
    mk.save(path, {"steps": loaded["steps"] + 1})
    assert_same_bits(loaded["conv"].to_dense(), tensors["conv"].to_dense())
    assert mk.load(path)["steps"] == 8
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_regular_files_are_read_or_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for action in (mk.load, lambda path: mk.save(path, {})):
        with pytest.raises(OSError, match="regular"):
            action(tmp_path / "pipe")
