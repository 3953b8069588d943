import numpy as np
import pytest
import torch
from support import BF16, DTYPES, assert_same_bits

import mkldnn_py as mk

NAMES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "int32": "s32", "int8": "s8", "uint8": "u8"}


@pytest.mark.parametrize(("name", "short"), [*NAMES.items(), ("qint32", "s32"), ("qint8", "s8"), ("quint8", "u8")])
def test_mapping_both_ways(name, short):
    data_type = mk.DataType[short]
    dtype = np.dtype(name.removeprefix("q"))
    spellings = [name, short, getattr(torch, name), dtype, dtype.type, dtype.newbyteorder(), data_type]
    assert [mk.to_data_type(spelling) for spelling in spellings] == [data_type] * len(spellings)
    assert data_type.to_numpy() == dtype


@pytest.mark.parametrize("other", [np.float64, np.int64, bool, float, torch.quint4x2, "f4", None, [], np.floating])
def test_everything_else_is_undef(other):
    assert mk.to_data_type(other) is mk.DataType.undef


def test_undef_maps_back_to_an_error():
    with pytest.raises(TypeError, match="undef"):
        mk.DataType.undef.to_numpy()


def test_integers_round_to_even_and_saturate():
    values = np.float32([0.5, 1.5, 2.7, -2.7, 300, -np.inf, 3e9])
    assert mk.from_dense(values, "s8").to_dense().tolist() == [0, 2, 3, -3, 127, -128, 127]
    assert mk.from_dense(values).to_dense("u8").tolist() == [0, 2, 3, 0, 255, 0, 255]
    assert mk.from_dense(values, "s32").to_dense().tolist() == [0, 2, 3, -3, 300, -(2**31), 2**31 - 1]
    assert mk.from_dense(np.int64([2**24 + 1, 2**40]), "s32").to_dense().tolist() == [2**24 + 1, 2**31 - 1]


def test_nan_has_no_integer():
    with pytest.raises(ValueError, match="NaN"):
        mk.from_dense(np.float32([1, np.nan]), "s8")


@pytest.mark.parametrize("old", DTYPES, ids=str)
@pytest.mark.parametrize("new", DTYPES, ids=str)
def test_every_cast_keeps_small_integers(old, new):
    values = np.arange(120).reshape(4, 30)
    assert_same_bits(mk.from_dense(values.astype(old), new).to_dense(), values.astype(new))
    assert_same_bits(mk.from_dense(values.astype(old), layout="Ab8a").to_dense(new), values.astype(new))


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_narrowing_matches_torch(rng, name):
    values = np.float32([-0.0, 1e-40, 6e-8, 65520, np.inf, *rng.standard_normal(100_000)])
    expected = torch.from_numpy(values).to(getattr(torch, name)).view(torch.int16).numpy()
    assert_same_bits(mk.from_dense(values, name).to_dense().view(np.int16), expected)


def test_float64_is_rounded_once():
    just_above_a_tie = np.float64([1 + 2**-8 + 2**-40, 1 + 2**-8, -0.0])
    assert_same_bits(mk.from_dense(just_above_a_tie, "bf16").to_dense(), np.array([1 + 2**-7, 1, -0.0], BF16))
