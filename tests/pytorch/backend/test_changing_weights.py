"""Whoever writes to a weight, the next call has the new values."""

import os

import pytest
import safetensors.torch
import torch
from compiling import assert_same, compiled, fresh_dynamo  # noqa: F401
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from mkldnn_py.torch.backend import calls, weight_watch


def through_data(model, folder):
    return lambda: model[0].weight.data.mul_(-2)


def through_new_data(model, folder):
    return lambda: setattr(model[0].weight, "data", -2 * model[0].weight)


def through_numpy(model, folder):
    return lambda: model[0].weight.detach().numpy().__imul__(-2)


def through_an_earlier_array(model, folder):
    array = model[0].weight.detach().numpy()
    return lambda: array.__imul__(-2)


def through_numpys_own_memory(model, folder):
    model[0].weight.data = torch.from_numpy(array := model[0].weight.detach().numpy().copy())
    return lambda: array.__imul__(-2)


def through_a_flat_vector(model, folder):
    vector_to_parameters(vector := parameters_to_vector(model.parameters()), model.parameters())
    return lambda: vector[:50].add_(1)


def through_statistics(model, folder):
    return lambda: model[1].running_mean.data.add_(1)


def through_swapping(model, folder):
    return lambda: torch.utils.swap_tensors(model[0].weight, nn.Parameter(-2 * model[0].weight))


def through_a_mapped_checkpoint(model, folder):
    safetensors.torch.save_file(model.state_dict(), folder / "weights")
    model.load_state_dict(safetensors.torch.load_file(folder / "weights"), assign=True)
    return lambda: model[0].weight.data[40, 7].add_(9)


def through_another_process(model, folder):
    array = model.share_memory()[0].weight.detach().numpy()

    def write():
        if not (child := os.fork()):
            array.__imul__(-2)
            os._exit(0)
        os.waitpid(child, 0)

    return write


def make():
    return nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU()).eval(), torch.randn(1, 32, 8, 8)


def ran_natively():
    return any(call.refusal is None for call in calls._calls)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("way", [value for name, value in dict(globals()).items() if name.startswith("through_")])
def test_a_write_is_noticed(tmp_path, way):
    model, x = make()
    write, fast = way(model, tmp_path), compiled(model)
    for _ in range(3):
        for _ in range(3):
            assert_same(fast(x), model(x))
        assert ran_natively()
        write()


@pytest.mark.parametrize("way", [through_data, through_a_mapped_checkpoint])
def test_steady_calls_read_no_large_weight(tmp_path, monkeypatch, way):
    model, x = make()
    way(model, tmp_path)
    (fast := compiled(model))(x)
    fast(x)
    read, checksum = [], weight_watch.checksum
    monkeypatch.setattr(weight_watch, "checksum", lambda data: (read.append(len(data)), checksum(data))[1])
    fast(x)
    assert ran_natively() and max(read, default=0) <= 256
