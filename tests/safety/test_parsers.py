import copy
import json

import numpy as np
import parsers
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from support import cli, not_sanitized, run_code, scaled_examples, seeds

import mkldnn_py as mk


@pytest.mark.parametrize("target", parsers.JSON_SEEDS, ids=lambda target: target.__name__)
@scaled_examples(2)
@given(rng=seeds)
def test_changed_json_is_refused_or_usable(target, rng):
    value = parsers.JSON_SEEDS[target]
    for _ in range(rng.integers(1, 3)):
        value = parsers.mutated(value, rng)
    target(json.dumps(value).encode())


@given(st.from_regex(r"[a-dA-DoihwOI]{3,5}([0-9]{1,3}[a-eoi]){0,3}", fullmatch=True) | st.text(max_size=8))
def test_layout_strings(text):
    parsers.layout(text.encode())


def test_every_flipped_or_cut_byte_is_noticed(tmp_path):
    whole, path = parsers.ARTIFACT, tmp_path / "file"
    for position, byte in enumerate(whole):
        for data in (whole[:position], whole[:position] + bytes([byte ^ 1 << position % 8]) + whole[position + 1 :]):
            path.write_bytes(data)
            with pytest.raises(mk.ArtifactError):
                dict(mk.load(path))


def forged(tmp_path, change, data=parsers.DATA):
    header = copy.deepcopy(parsers.HEADER)
    change(header["__metadata__"]["mkldnn_py"])
    (tmp_path / "file").write_bytes(parsers.sealed(header, data))
    return tmp_path / "file"


def test_unknown_keys_are_ignored(tmp_path):
    loaded = mk.load(forged(tmp_path, lambda manifest: manifest.update(later={"x": 1})))
    assert (loaded["up"].to_dense() == parsers.VALUES).all()


@pytest.mark.parametrize("change", [{"format": 2}, {"requires": ["zstd"]}])
def test_a_newer_file_or_pickle_says_to_upgrade(tmp_path, change):
    with pytest.raises(mk.ArtifactError, match="upgrade mkldnn_py"):
        mk.load(forged(tmp_path, lambda manifest: manifest.update(change)))
    with pytest.raises(mk.ArtifactError, match="upgrade mkldnn_py"):
        mk._restore({**parsers.RECORD, **change}, parsers.RAW)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strides": [96, 3200, 16, 8]}, "spans"),
        ({"strides": [96, 16, 16, 8]}, "overlap"),
        ({"strides": [96, 2**56, 16, 8]}, "too large"),
        ({"padded_shape": [3, 6, 2, 2]}, "padded_shape"),
        ({"blocks": [[0, 2**30]]}, "past the limit"),
    ],
)
def test_a_bad_descriptor_with_a_right_checksum(tmp_path, change, message):
    with pytest.raises(mk.ArtifactError, match=f"'up'.*{message}"):
        mk.load(forged(tmp_path, lambda manifest: manifest["tensors"]["up"]["desc"].update(change)))


def test_padding_that_is_not_zero_with_a_right_checksum(tmp_path):
    data, (start, end) = bytearray(parsers.DATA), parsers.HEADER["up"]["data_offsets"]
    data[start + 4 * np.flatnonzero(np.frombuffer(data[start:end], np.float32) == 0)[0]] = 1
    digits = xxhash.xxh3_64_hexdigest(data[start:end])
    with pytest.raises(mk.ArtifactError, match="'up'.*padding"):
        mk.load(forged(tmp_path, lambda manifest: manifest["tensors"]["up"].update(checksum=digits), bytes(data)))["up"]


_ENTRY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
BOMBS = {
    "size": lambda: b"{}".ljust(100_000_000),
    "nesting": lambda: b'{"a":' + b"[" * 100_000,
    "nesting in the manifest": lambda: b'{"__metadata__":{"mkldnn_py":"' + b"[" * 100_000 + b'"}}',
    "containers": lambda: b'{"a":[' + b"[]," * 20_000_000 + b"0]}",
    "numbers": lambda: b'{"a":[' + b"1.5," * 15_000_000 + b"0]}",
    "tensors": lambda: b"{" + b",".join(b'"%d":%s' % (index, _ENTRY) for index in range(100_001)) + b"}",
    "many more tensors": lambda: b"{" + b",".join(b'"%d":%s' % (index, _ENTRY) for index in range(1_000_000)) + b"}",
}


@not_sanitized
@pytest.mark.parametrize("name", BOMBS)
def test_past_a_limit_the_refusal_fits_in_a_gigabyte(tmp_path, name):
    header = BOMBS[name]()
    (tmp_path / "bomb").write_bytes(len(header).to_bytes(8, "little") + header)
    code = """
        import resource, time
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        start = time.perf_counter()
        try:
            mk.load(sys.argv[1])
        except mk.ArtifactError as error:
            print(f"{time.perf_counter() - start:.2f} s", error)
    """
    print(shown := run_code(code, tmp_path / "bomb", OPENBLAS_NUM_THREADS="1"))
    assert "the limit" in shown


def test_names_and_metadata_stay_text(tmp_path):
    name = "[red]\x1b]0;title\x07\u202e\nnext"
    mk.save(tmp_path / "file", {name: parsers.TENSORS["up"]}, {name: name})
    shown = cli("inspect", tmp_path / "file").stdout + cli("plan", tmp_path / "file", "-o", tmp_path / "plan").stdout
    assert shown.count(r"[red]\x1b]0;title\x07\u202e\nnext") == 4
    assert shown.replace("\n", "").isprintable()
