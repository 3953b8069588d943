from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import normal, run_code

import mkldnn_py as mk


def test_one_layer_from_many_threads(rng):
    weight = mk.from_dense(normal(rng, 64, 32, 3, 3), layout="OIhw4i4o")
    inputs = [normal(rng, 1, 32, size, size) for size in (7, 12, 20)]
    expected = [torch.conv2d(torch.tensor(x), torch.tensor(weight.to_dense()), stride=2) for x in inputs]
    conv, before = mk.Conv(weight, stride=2), mk.stats()["weight_repacks"]
    mk.set_cache_capacity(2)
    with pytest.warns(mk.RepackWarning), ThreadPoolExecutor(6) as pool:
        results = list(pool.map(conv, inputs * 40))
    for result, wanted in zip(results, expected * 40, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-3)
    assert mk.stats()["weight_repacks"] == before + 1


SCRIPT = """
    import os
    rng = np.random.default_rng(0)
    weight, x = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((300, 500), (200, 500)))
    expected = x.astype(int) @ weight.T.astype(int)
    def check():
        assert (mk.Linear(weight)(x) == expected).all()
        assert (mk.Conv(weight[..., None])(x.T).T == expected).all()
        assert (mk.Linear(weight.astype(np.int8))(x.astype(np.int8)) == expected).all()
    mk.set_num_threads(4)
    check()
"""


def test_a_child_forked_after_use():
    code = """
    if not os.fork():
        check()
        os._exit(7)
    check()
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_code(SCRIPT + code, timeout=60).strip() == "7"


@pytest.mark.parametrize(
    ("env", "threads"),
    [({"OMP_DYNAMIC": "true"}, "4"), ({"OMP_THREAD_LIMIT": "3"}, "3"), ({"OMP_MAX_ACTIVE_LEVELS": "0"}, "1")],
)
def test_openmp_settings_cannot_change_a_result(env, threads):
    assert run_code(SCRIPT + "    print(mk.get_num_threads())", OMP_NUM_THREADS="8", **env).strip() == threads


def test_our_thread_count_is_not_torchs():
    before = torch.get_num_threads()
    mk.set_num_threads(before + 1)
    mk.Linear(np.ones((64, 64), np.float32))(np.ones((64, 64), np.float32))
    assert (torch.get_num_threads(), mk.info()["threads"]) == (before, before + 1)


def test_every_cache_is_bounded_and_can_be_cleared():
    code = """
        from mkldnn_py.layers import operator
        operator.prepare = lambda *call, prepare=operator.prepare: print("miss") or prepare(*call)
        conv = mk.Conv(np.ones((8, 8, 3), np.float32))
        def run(length):
            print("call", flush=True)
            conv(np.ones((1, length, 8), np.float32).transpose(0, 2, 1))
        mk.set_cache_capacity(4)
        for length in (10, 10, *range(11, 20), 10):
            run(length)
        assert mk.stats()["cache_entries"] == 4
        mk.clear_cache()
        assert mk.stats()["cache_entries"] == 0
        run(10)
    """
    calls = run_code(code).split("call\n")[1:]
    assert ["miss" in log for log in calls] == [True, False, *[True] * 11]
