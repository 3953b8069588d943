import pickle

import pytest

import mkldnn_py as mk


@pytest.mark.parametrize(
    ("shape", "name", "notation", "strides", "padded"),
    [
        ((2, 3, 4, 5), "nhwc", "acdb", (60, 1, 15, 3), (2, 3, 4, 5)),
        ((1, 3, 1, 5), "nhwc", "acdb", (15, 1, 15, 3), (1, 3, 1, 5)),
        ((2, 9, 4, 5), "nChw8c", "aBcd8b", (320, 160, 40, 8), (2, 16, 4, 5)),
        ((20, 20, 3, 3), "OIhw16i16o", "ABcd16b16a", (4608, 2304, 768, 256), (32, 32, 3, 3)),
        ((20, 3, 2, 2), "Ohwi16o", "Acdb16a", (192, 16, 96, 48), (32, 3, 2, 2)),
        ((9, 1, 1, 3, 3), "Goihw8g", "Abcde8a", (72, 72, 72, 24, 8), (16, 1, 1, 3, 3)),
        ((8, 9, 1, 1), "OIhw2i8o4i", "ABcd2b8a4b", (128, 64, 64, 64), (8, 16, 1, 1)),
        ((), "", "", (), ()),
    ],
)
def test_names_notation_and_strides_agree(shape, name, notation, strides, padded):
    desc = mk.MemoryDesc(shape, "f32", name)
    assert (desc.layout, desc.strides, desc.padded_shape) == (notation, strides, padded)
    twins = [mk.MemoryDesc(shape, "f32", notation), mk.MemoryDesc(shape, "f32", strides=strides, blocks=desc.blocks)]
    assert {desc, *twins, pickle.loads(pickle.dumps(desc))} == {desc}
    assert desc != desc.with_dtype("s32")


def test_the_stride_of_a_single_index_does_not_count():
    assert mk.MemoryDesc((1, 4, 1), "s8", strides=(99, 1, 0)) == mk.MemoryDesc((1, 4, 1), "s8")


def test_nbytes_is_the_real_extent():
    assert mk.MemoryDesc((3, 2), "f32", strides=(10, 1)).nbytes == 88
    assert mk.MemoryDesc((), "f16").nbytes == 2
    assert mk.MemoryDesc((3, 0), "f32", "Ab8a").nbytes == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (2, -1)}, "shape"),
        ({"shape": (2.0, 1)}, "shape"),
        ({"shape": (1,) * 13}, "at most 12"),
        ({"shape": (2**40, 2**40)}, "too large"),
        ({"shape": (0, 2**40, 2**40)}, "too large"),
        ({"dtype": "float64"}, "dtype"),
        ({"layout": "nchw"}, "4 axes"),
        ({"layout": "Ab"}, "upper case"),
        ({"layout": "ab8a"}, "upper case"),
        ({"layout": "aa"}, "not like"),
        ({"layout": "Ab99999999a"}, "past the limit"),
        ({"layout": "ab", "strides": (3, 1)}, "not both"),
        ({"strides": (2, 1)}, "overlap"),
        ({"strides": (0, 0)}, "overlap"),
        ({"strides": (-3, 1)}, "strides"),
        ({"strides": (4, 1), "blocks": [(1, 2)]}, "overlap"),
        ({"blocks": [(2, 8)]}, "axis of a block"),
        ({"blocks": [(0, 0)]}, "size of a block"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(mk.Error, match=message):
        mk.MemoryDesc(**{"shape": (2, 3), "dtype": "f32", **arguments})


def test_it_is_immutable():
    desc = mk.MemoryDesc((2, 3), "f32")
    with pytest.raises(AttributeError):
        desc.shape = (9, 9)
    with pytest.raises(TypeError, match="immutable"):
        desc.__init__((9, 9), "f32")
