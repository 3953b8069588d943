import concurrent.futures

import pytest
import random_modules
import torch
from nets import Depthwise, ready

from mkldnn_py.torch import to_mkldnn


@pytest.mark.parametrize("start", range(0, 200, 50))
def test_random_models_agree_with_eager(start):
    assert sum(map(random_modules.check, range(start, start + 50))) > 3


def test_threads_share_a_model():
    model = ready(Depthwise()).requires_grad_(False)
    fast, inputs = to_mkldnn(model), [torch.randn(1, 3, size, size) for size in range(8, 40)] * 3
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        random_modules.assert_same(list(pool.map(fast, inputs)), list(map(model, inputs)))
