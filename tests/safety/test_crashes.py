import gc
import mmap
import warnings

import numpy as np
import pytest
from support import not_sanitized, run_code

import mkldnn_py as mk


def test_no_argument_or_uninitialised_object_can_crash(tmp_path):
    code = """
        import os, random, warnings
        from mkldnn_py import _conv, graph, reorder, tensor
        from mkldnn_py.engine import _memory, _program, calls
        from mkldnn_py.onednn import _graph, _linear, _post_ops, _primitive
        from mkldnn_py.values import _dlpack
        os.chdir(sys.argv[1])
        warnings.simplefilter("ignore")
        classes = [mk.Tensor, mk.MemoryDesc, mk.Attr, mk.Conv, mk.Artifact, graph.Graph, graph.LogicalTensor]
        classes += [_primitive.Request, _primitive.Primitive, _graph.GraphHandle, _graph.PartitionHandle, _graph.Kernel]
        classes += [_memory.Block, _program.Foreign]
        x = np.ones((4, 4, 2, 2), np.float32)
        packed, released = mk.reorder_conv2d_weight(x), memoryview(b"1234")
        released.release()
        live = [packed, packed.desc, mk.Conv(packed), mk.Attr(), graph.Graph()]
        live += [_program.Program(2, [(calls.fill(16, 1), [(0, 0), (1, 0)])]), _memory.ArrayForm((2,), (0,))]
        blank = [kind.__new__(kind) for kind in classes]
        values = [None, 0, 1, -1, 2**70, 1.5, "abcd", "f32", b"1234", (), (2, 2), [], [None], {}, x, x[0, 0], x[:0]]
        values += [np.array([None]), np.dtype(object), released, *live, *blank]
        public = [getattr(mk, name) for name in mk.__all__ if not name.startswith("set_")]
        modules = (_conv, _dlpack, _linear, _memory, _post_ops, _primitive, reorder, tensor)
        inner = [f for m in modules for f in vars(m).values() if getattr(f, "__module__", "") == m.__name__]
        inner += [_program.Program, _program.has_loop]
        calls = [*public, *inner, mk._restore, *live, *blank, memoryview, np.asarray, repr, hash]
        for owner in (*live, *blank):
            names = [name for name in dir(owner) if name[0] != "_" or name in ("__dlpack__", "__reduce_ex__")]
            calls += [lambda *a, owner=owner, name=name: getattr(owner, name)(*a) for name in names]
        rng, count = random.Random(0), 0
        for call in filter(callable, calls):
            others = [rng.choices(values, k=rng.randint(2, 6)) for _ in range(60)]
            for arguments in [(), *zip(values), *others]:
                count += 1
                try:
                    call(*arguments)
                except Exception:
                    pass
        print(count)
    """
    assert int(run_code(code, tmp_path)) > 10_000


def test_extreme_geometry_cannot_crash():
    code = """
        import random
        rng, sizes, count = random.Random(0), [1, 1, 1, 2, 3, 16, 1000, 2**16, 2**20], 0
        for _ in range(1500):
            rank, groups = rng.randint(1, 3), rng.choice(sizes)
            shape = [groups * rng.choice(sizes), rng.choice(sizes), *rng.choices(sizes[:7], k=rank)]
            entry = {k: rng.choices(sizes, k=rank) for k in ("stride", "padding", "dilation") if rng.random() < 0.5}
            entry |= {"kind": f"conv{rank}d", "shape": shape, "groups": groups}
            entry["dtype"] = rng.choice(["f32", "s8", "bf16"])
            channels = shape[1] * groups
            if rng.random() < 0.3:
                entry["kind"], channels = "transposed", shape[0]
            if rng.random() < 0.6:
                entry["input_size"] = [rng.choice([*sizes, 2**31 - 1]), channels, *rng.choices(sizes, k=rank)]
            try:
                count += len(mk.plan({"mkldnn_py_plan": 1, "tensors": {"w": entry}})["tensors"])
            except mk.Error:
                pass
        print(count)
    """
    assert int(run_code(code)) > 100


def test_a_tensor_outlives_its_exporter():
    pages = mmap.mmap(-1, 4096)
    pages[0] = 7
    with memoryview(pages) as view:
        tensor = mk.from_buffer(view, mk.MemoryDesc((4096,), "u8"), copy=False)
    with pytest.raises(BufferError):
        pages.close()
    del pages
    gc.collect()
    assert tensor.to_dense()[0] == 7


def test_a_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        mk.from_dense(np.broadcast_to(np.float32(1), (2**25, 2**25)))


def resident():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE


@not_sanitized
def test_handles_and_memory_stay_flat():
    x, conv = np.ones((9, 9), np.float32), mk.Conv(np.ones((8, 8, 3), np.float32))

    def work(conversions, lengths):
        for _ in range(conversions):
            mk.from_dense(x, layout="Ab8a").to_dense()
        for length in lengths:
            conv(np.ones((1, length, 8), np.float32).transpose(0, 2, 1))
        return resident(), mk.stats()

    mk.set_cache_capacity(64)
    mk.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        (memory, before), (later, after) = work(1000, range(5100, 5400)), work(100_000, range(100, 5100))
    assert after["live_handles"] <= before["live_handles"]
    assert after["live_bytes"] <= before["live_bytes"]
    assert later < memory + 16e6


SAVING = """
    import os, random, signal, time
    path, rng = sys.argv[1], random.Random(0)
    def save(value):
        mk.save(path, {name: np.full(20_000, value) for name in "ab"})
    def writer(first):
        if child := os.fork():
            return child
        for value in range(first, first + 1000):
            save(value)
        os._exit(0)
    def check():
        loaded = mk.load(path)
        assert (loaded["a"] == loaded["b"][0]).all()
        return int(loaded["b"][-1])
    save(0)
    seen = set()
    for attempt in range(200):
        children = [writer(1000 * (2 * attempt + k + 1)) for k in range(int(sys.argv[2]))]
        time.sleep(rng.uniform(0, 0.02))
        seen.add(check())
        for child in children:
            os.kill(child, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
        seen.add(check())
    print(len(seen))
"""


@pytest.mark.parametrize("writers", [1, 2])
@not_sanitized
def test_kills_during_a_save_leave_a_whole_file(tmp_path, writers):
    assert int(run_code(SAVING, tmp_path / "model", writers)) > 1


@pytest.mark.large
def test_more_than_2_gib(tmp_path):
    weight = np.arange(8200 * 7300 * 9, dtype=np.uint32).view(np.float32).reshape(8200, 7300, 3, 3)
    assert weight.nbytes > 2**31
    mk.save(tmp_path / "big", {"w": mk.reorder_conv2d_weight(weight)})
    mk.pack(tmp_path / "big", tmp_path / "big")
    assert np.array_equal(mk.load(tmp_path / "big")["w"].to_dense().view(np.uint32), weight.view(np.uint32))
