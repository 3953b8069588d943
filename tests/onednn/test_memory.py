"""Lifetimes, running out of room, and giving memory back."""

import json
import os

import numpy as np
import pytest
from support import ROOT, not_sanitized, run, run_code

import mkldnn_py as mk
from mkldnn_py.graph import Graph

RESIDENT = """
    def megabytes(column=1):
        return int(open("/proc/self/statm").read().split()[column]) / 256
"""


def test_threads_beside_evictions():
    assert int(run(ROOT / "tests/onednn/stress.py", 4).stdout.split()[0]) >= 250


ROUTES = """
    import ctypes, resource, warnings
    from mkldnn_py.graph import Graph
    warnings.simplefilter("ignore")
    x, w = np.ones((2, 64, 16, 16), "f4"), np.ones((64, 64, 3, 3), "f4")
    relu = mk.Attr().eltwise("relu")
    def graph():
        g = Graph()
        g.output(g.relu(g.conv(g.input(x.shape), g.constant(w), padding=1)))
        return g.compile()(x)[0][0, 0, 3, 3]
    routes = {
        "general": lambda: mk.Conv(w, padding=1)(x, relu)[0, 0, 3, 3],
        "tuned": lambda: mk.Conv(mk.reorder_conv2d_weight(w, 1, input_size=x.shape))(x, relu)[0, 0, 3, 3],
        "transposed": lambda: mk.ConvTranspose(w, padding=1)(x, relu)[0, 0, 3, 3],
        "gemm": lambda: mk.Linear(mk.from_dense(np.ones((576, 64), "f4")).to_dense().T)(np.ones((8, 576), "f4"))[0, 0],
        "grouped": lambda: mk.Conv(w[:, :2], padding=1, groups=32)(x)[0, 0, 3, 3] * 32,
        "int8": lambda: mk.Conv(w.astype("i1"), padding=1)(x.astype("u1"))[0, 0, 3, 3],
        "unfused": lambda: mk.Conv(w, padding=1)(x, mk.Attr().binary("mul", x[0, 0, 0]).eltwise("abs"))[0, 0, 3, 3],
        "graph": graph,
        "reorder": lambda: mk.from_dense(x * 576, layout="nChw8c").to_dense()[0, 0, 3, 3],
    }
"""


@not_sanitized
@pytest.mark.isa
def test_no_room_for_code_is_an_error():
    code = """
    import os
    mk.Conv, mk.reorder_conv2d_weight, mk.from_dense(np.ones(8000, "f4")).to_dense()  # loads the libraries
    for name, route in routes.items():
        for spare in (0, 1, 3, 6, 12, 34, 40, 70, 100, 110, 400):
            if not os.fork():
                resource.setrlimit(resource.RLIMIT_AS, (int((megabytes(0) + spare) * 2**20), -1))
                try:
                    status = 0 if route() == 576 else 1
                except MemoryError:
                    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                    status = 2 if route() == 576 else 1
                os._exit(status)
            print(name, spare, os.waitstatus_to_exitcode(os.wait()[1]))
    """
    rows = [line.split() for line in run_code(RESIDENT + ROUTES + code, MKLDNN_PY_REORDER="onednn").splitlines()]
    assert [row for row in rows if row[2] not in ("0", "2")] == []
    assert {(spare, status) for _, spare, status in rows if spare in ("0", "400")} == {("0", "2"), ("400", "0")}


def test_forbidden_executable_memory_is_an_error():
    code = """
    import struct
    # A seccomp filter, as systemd's MemoryDenyWriteExecute has: mprotect with PROT_EXEC gives EPERM.
    rules = [(0x20, 0, 0, 0), (0x15, 0, 3, 10), (0x20, 0, 0, 32), (0x45, 0, 1, 4), (6, 0, 0, 0x50001)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *r) for r in [*rules, (6, 0, 0, 0x7FFF0000)]))
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
    assert prctl(38, 1, zero, zero, zero) == prctl(22, 2, struct.pack("HP", 6, ctypes.addressof(program))) == 0
    for name, route in routes.items():
        try:
            print(name, route())
        except mk.UnsupportedError as error:
            print(name, error)
    """
    *refused, reorder = run_code(ROUTES + code, MKLDNN_PY_REORDER="onednn").splitlines()
    ran = [line for line in refused if "forbids executable memory" not in line]
    assert (len(refused), ran) in [(8, []), (8, ["transposed 576.0"])]  # which some CPUs run on our own kernel
    assert reorder == "reorder 576.0"


@not_sanitized
def test_no_room_for_threads_is_an_error():
    code = """
    import resource
    x, conv = np.ones((1, 32, 64, 64), "f4"), mk.Conv(mk.reorder_conv2d_weight(np.ones((32, 32, 3, 3), "f4")))
    mk.set_num_threads(1)
    kept = conv(x)
    mk.set_num_threads(64)
    resource.setrlimit(resource.RLIMIT_AS, (int((megabytes(0) + 50) * 2**20), -1))
    try:
        conv(x)
    except MemoryError as error:
        print(error)
    """
    assert "start 64 threads" in run_code(RESIDENT + code)


@not_sanitized
@pytest.mark.parametrize("kept", [128, 10])
def test_a_fixed_set_of_sizes_levels_off(kept):
    code = """
    import warnings
    from mkldnn_py.onednn import leaks
    leaks.MOST_KERNELS = int(sys.argv[1])
    warnings.simplefilter("ignore")
    conv = mk.Conv(mk.reorder_conv2d_weight(np.ones((32, 32, 3, 3), "f4"), padding=1, input_size=(1, 32, 12, 12)))
    mk.set_cache_capacity(8)
    for _ in range(12):
        for height, width in np.ndindex(4, 12):
            assert conv(np.ones((1, 32, 8 + height, 8 + width), "f4"), mk.Attr().eltwise("relu"))[0, 0, 3, 3] == 288
        mk.clear_cache()
        print(megabytes())
    """
    _, second, *_, last = map(float, run_code(RESIDENT + code, kept).split())
    assert last - second < 3


@not_sanitized
def test_clear_cache_gives_idle_pages_back():
    code = """
    before = megabytes()
    kept = [mk.from_dense(np.full(size, index, "f4")) for index in range(4000) for size in (8192, 7000)][::129]
    mk.clear_cache()
    print(megabytes() - before)
    assert all((tensor.to_dense() == index * 129 // 2).all() for index, tensor in enumerate(kept))
    """
    assert float(run_code(RESIDENT + code)) < 20


def test_cheap_entries_never_evict_costly_ones():
    g = Graph()
    g.output(g.conv(g.input((1, 8, 4, 4)), g.constant(np.ones((8, 8, 1, 1), np.float32))))
    executable, conv = g.compile(), mk.Conv(np.ones((8, 8, 1), np.float32))
    mk.set_cache_capacity(4)
    [compiled] = executable.compiled
    for length in range(1, 20):
        conv(np.ones((1, 8, length), np.float32))
    assert executable.compiled == [compiled]
    code = """
        conv, x = mk.Conv(np.ones((8, 8, 1), "f4")), np.ones((1, 8, 5), "f4")
        conv(x)
        for rows in range(2, 600):
            mk.from_dense(np.ones((rows, 3), "f4").T)
        print("again", flush=True)
        conv(x)
    """
    before, after = run_code(code, ONEDNN_VERBOSE="2").split("again")
    assert ("cache_miss" in before, "cache_miss" in after) == (True, False)


@not_sanitized
def test_an_artifact_larger_than_memory_opens(tmp_path):
    import xxhash

    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    manifest = {"header_checksum": "0" * 16, "format": 1, "requires": [], "packed_by": {}, "aliases": {}}
    manifest |= {"extensions": {}, "tensors": {"w": {"checksum": "f" * 16}}}
    entry = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    text = json.dumps({"__metadata__": {"mkldnn_py": json.dumps(manifest)}, "w": entry}).encode()
    header = len(text).to_bytes(8, "little") + text
    with open(tmp_path / "sparse", "wb") as file:
        file.write(header.replace(b"0" * 16, xxhash.xxh3_64_hexdigest(header).encode(), 1))
        file.truncate(len(header) + size)
    values = mk.load(tmp_path / "sparse", verify=False)["w"]
    assert (values.size, values[-1]) == (size, 0)
    (tmp_path / "sparse").unlink()


@not_sanitized
def test_new_sizes_and_new_graphs_leak_within_a_budget():
    code = """
    import gc, warnings, psutil
    from mkldnn_py.graph import Graph
    warnings.simplefilter("ignore")
    weight = np.ones((16, 16, 3, 3), "f4")
    conv = mk.Conv(mk.reorder_conv2d_weight(weight, padding=1, input_size=(1, 16, 32, 32)))
    for batch in range(2):
        for index in range(200 * batch, 200 * batch + 200):
            x = np.ones((1, 16, 3 + index % 20, 3 + index // 20), "f4")
            g = Graph()
            g.output(g.relu(g.conv(g.input(x.shape), g.constant(weight), padding=1)))
            assert g.compile()(x)[0][0, 0, 1, 1] == 144 == conv(x, mk.Attr().binary("add", x))[0, 0, 1, 1] - 1
        gc.collect(), mk.clear_cache()
        print(psutil.Process().memory_info().rss)
    """
    middle, end = map(int, run_code(code).split())
    assert end - middle < 8 << 20
