import multiprocessing
import operator

import numpy as np
import pytest
from dask.distributed import Client
from support import ROOT, normal, run

import mkldnn_py as mk


@pytest.fixture
def layer(rng):
    return mk.Conv(mk.reorder_conv2d_weight(normal(rng, 128, 64, 3, 3), padding=1), normal(rng, 128))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(rng, layer, method):
    x = mk.from_dense(normal(rng, 1, 64, 9, 9))
    expected = layer(x)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_allclose(pool.apply_async(layer, (x,)).get(120), expected, atol=1e-4)


def test_a_dask_cluster(rng, layer):
    x = normal(rng, 1, 64, 9, 9)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        [remote], [weight] = client.scatter([layer], broadcast=True), client.scatter([layer.weight])
        np.testing.assert_allclose(client.submit(operator.call, remote, x).result(120), layer(x), atol=1e-4)
        returned = client.submit(mk.reorder_conv2d_weight, weight, 1).result(120)
    assert (returned.desc, returned.raw) == (layer.weight.desc, layer.weight.raw)
    assert np.frombuffer(returned.raw, np.uint8).ctypes.data % 64 == 0


def test_the_dask_example(tmp_path, rng):
    (sources := tmp_path / "sources").mkdir()
    for name in "ab":
        np.savez(sources / name, w=normal(rng, 8, 8, 3, 3))
    (sources / "README").write_text("not a checkpoint")
    shown = run(ROOT / "examples/dask_pack.py", sources, tmp_path / "packed").stdout
    assert (shown.count("1 weights packed"), shown.count("skipped")) == (2, 1)
    assert mk.verify(tmp_path / "packed/b.npz.packed.safetensors", sources / "b.npz") == 1


def test_the_dask_example_of_inference(tmp_path, rng):
    path = ROOT / "tests/golden/networks1/dynamic.net"
    network = mk.Network(path)
    (inputs := tmp_path / "inputs").mkdir()
    batches = {}
    for size in (16, 20, 24):
        batches[size] = normal(rng, *[n if isinstance(n, int) else size for n in network.inputs[0].shape])
        np.save(inputs / f"{size}.npy", batches[size])
    run(ROOT / "examples/dask_infer.py", path, inputs, tmp_path / "outputs")
    for size, x in batches.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"outputs/{size}.npy"), network(x))
