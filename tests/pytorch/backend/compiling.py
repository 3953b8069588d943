import pytest
import torch

from mkldnn_py.torch import explain
from mkldnn_py.torch.backend import lowering


@pytest.fixture(autouse=True)
def fresh_dynamo(monkeypatch):
    monkeypatch.setattr(lowering, "WORTH_A_CALL", 1)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(model, **options):
    return torch.compile(model, backend="mkldnn_py", **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=2e-4, check_stride=True)


def natively(function, *inputs):
    """Return the compiled function, which has run on `inputs` and left nothing to torch."""
    left = [pair for pair in explain(function, *inputs).left if pair[1] != "it is a view"]
    assert not left, left
    (fast := compiled(function, dynamic=False))(*inputs)
    return fast
