import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import mkldnn_py as mk
from mkldnn_py.onednn import leaks

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1500)
settings.register_profile("default", settings.get_profile("seeded"), max_examples=140, database=None)
settings.register_profile("brief", settings.get_profile("default"), max_examples=40)  # for a second run of a test
settings.load_profile("default")


@pytest.fixture(autouse=True, scope="session")
def cache_of_sessions(tmp_path_factory):
    os.environ["MKLDNN_PY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def default_settings():
    capacity = mk.stats()["cache_capacity"]
    yield
    mk.set_num_threads(None)
    mk.set_cache_capacity(capacity)
    if not leaks.has_room(leaks.MOST_KERNELS // 2):  # so that the next test gets oneDNN's own kernels too
        leaks.generated.clear()
        mk.clear_cache()
