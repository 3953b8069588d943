"""Each limit of docs/limits.md can be reached, and past it the error names it."""

import numpy as np
import pytest
from support import not_sanitized, run_code

import mkldnn_py as mk
from mkldnn_py.graph import Graph, LogicalTensor

pytestmark = pytest.mark.filterwarnings("ignore::mkldnn_py.RepackWarning")


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(dtype(1), shape)


def test_the_limits_of_layers_and_layouts_can_be_reached():
    assert mk.from_dense(ones(*[2] * 12), layout="ABCDEFGHIJKL2a2b2c2d2e2f2g2h2i2j2k2l").to_dense().sum() == 2**12
    assert mk.Conv(ones(1, 1, 1), stride=2**20)(ones(1, 2**20 + 1)).tolist() == [[1, 1]]
    assert mk.Conv(ones(1, 1, 2), dilation=2**20)(ones(1, 2**20 + 1)).tolist() == [[2]]
    assert mk.Conv(ones(1, 1, 1), padding=2**20)(ones(1, 1)).sum() == 1
    assert mk.Conv(ones(1, 1, 2**14))(ones(1, 2**14)).tolist() == [[2**14]]
    assert mk.Linear(np.full((1, 2**18), 64, np.int8))(ones(2**18, dtype=np.uint8)) == 2**24
    assert mk.Conv(ones(1, 1, 1)).explain((1, 2**29 - 1)).repack is None
    mk.set_num_threads(1024)
    assert mk.Linear(ones(64, 64))(ones(64, 64)).min() == 64


def many_weights(count):
    weight = np.ones((count, 8, 8, 1, 1), np.float32)
    return {f"model.encoder.stages.{index}.layers.0.convolution.weight": weight[index] for index in range(count)}


@pytest.mark.large
def test_the_most_tensors_can_be_planned_and_packed(tmp_path):
    weights = many_weights(100_000)
    mk.plan(weights, tmp_path / "plan", dtype="s8")
    mk.pack(weights, tmp_path / "packed", plan=tmp_path / "plan")
    assert mk.verify(tmp_path / "packed") == 100_000


def test_a_packed_tensor_takes_no_more_than_its_share_of_the_header(tmp_path):
    mk.pack(many_weights(100), tmp_path / "packed", dtype="s8")
    data = (tmp_path / "packed").read_bytes()
    header = data[: 8 + int.from_bytes(data[:8], "little")]
    assert len(header) / 100 < mk.values.limits.HEADER_BYTES / mk.values.limits.TENSORS
    marks = sum(map(header.count, b"[]{},")) + header.count(b'"') / 2
    assert marks / 100 < mk.values.limits.JSON_TOKENS / mk.values.limits.TENSORS


@not_sanitized
def test_past_a_limit_the_error_names_it_under_a_memory_cap(tmp_path):
    code = """
        import os, resource
        os.chdir(sys.argv[1])
        def ones(*shape):
            return np.broadcast_to(np.float32(1), shape)
        def sparse(name, start):
            with open(name, "wb") as file:
                file.write(start)
                file.truncate(8 << 30)
            return name
        header, text = sparse("header", (2**31).to_bytes(8, "little") + b"{"), sparse("text", b'{"weight_map": {')
        conv, many = mk.Conv(ones(8, 8, 1)), {str(index): ones(1) for index in range(100_001)}
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        for job in (
            lambda: mk.load(header),
            lambda: mk.load(header, mmap=False),
            lambda: mk.pack(header, "out"),
            lambda: mk.pack(text, "out"),
            lambda: mk.pack({"w": ones(1)}, "out", plan=text),
            lambda: mk.pack(many, "out"),
            lambda: mk.save("out", many),
            lambda: conv(ones(1, 8, 2**26)),
            lambda: conv(ones(2**10, 8, 2**20)),
            lambda: mk.reorder_conv1d_weight(ones(128, 128, 2**14 + 1)),
        ):
            try:
                job()
            except mk.Error as error:
                print(error)
    """
    limits = ["100,000,000"] * 5 + ["limit of 100,000"] * 2 + ["2 GiB", "2**31 - 1", "16384"]
    lines = run_code(code, tmp_path, OPENBLAS_NUM_THREADS="1").splitlines()
    assert [line for line, limit in zip(lines, limits, strict=True) if limit not in line] == []


@pytest.mark.parametrize("long", ["x" * 10**6, "x " * 10**5, list(range(10**5))], ids=["word", "words", "list"])
def test_an_error_never_quotes_an_argument_at_length(tmp_path, long):
    weight, g = ones(4, 4, 1, 1), Graph()
    for job in (
        lambda: mk.from_dense(weight, long),
        lambda: mk.from_dense(weight, layout=long),
        lambda: mk.Conv(weight, padding=long),
        lambda: mk.Attr().eltwise(long),
        lambda: mk.Attr().binary(long, 1),
        lambda: mk.quantize(weight, long),
        lambda: mk.load(long),
        lambda: mk.save(tmp_path / "out", {str(long): None}),
        lambda: mk.pack({"w": weight}, tmp_path / "out", dtype=long),
        lambda: mk.pack({"w": weight}, tmp_path / "out", isa=long),
        lambda: mk.pack({"w": weight}, tmp_path / "out", include=str(long)[:2000]),
        lambda: mk.pack({"w": weight}, tmp_path / "out", plan={"tensors": {str(long): {}}}),
        lambda: g.partition(long),
        lambda: g.gelu(g.input((2,)), approximate=long),
        lambda: LogicalTensor((2,), layout=long),
    ):
        with pytest.raises((mk.Error, OSError)) as caught:
            job()
        assert len(str(caught.value)) < 700
