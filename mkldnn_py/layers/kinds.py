"""The layers, as users make them."""

from typing import Any

from mkldnn_py.layers.base import Layer
from mkldnn_py.values.geometry import IntsLike, PaddingLike


class Conv(Layer):
    """A 1-D, 2-D or 3-D convolution. Call it on ``(N, C, ...)`` or ``(C, ...)``.

    Parameters
    ----------
    weight
        ``(out, in/groups, kernel...)``. A packed Tensor is run as stored; anything else is packed now.
    bias : optional
        One value for each output channel. It is copied.
    stride, padding, dilation, groups : optional
        As for `reorder_conv2d_weight`. The defaults come from the weight's role. If that was guessed,
        `stride`, `padding` and `groups` must be given.
    """

    __module__ = "mkldnn_py"  # where pickles look for it
    _kind = "conv"

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: IntsLike | None = None,
        padding: PaddingLike | None = None,
        dilation: IntsLike | None = None,
        groups: int | None = None,
    ) -> None:
        super().__init__(weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


class ConvTranspose(Layer):
    """A 1-D, 2-D or 3-D transposed convolution, with an ``(in, out/groups, kernel...)`` weight.

    `output_padding` adds positions at the end of each axis. See `Conv` for the rest.
    """

    __module__ = "mkldnn_py"
    _kind = "conv_transpose"

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: IntsLike | None = None,
        padding: PaddingLike | None = None,
        output_padding: IntsLike | None = None,
        dilation: IntsLike | None = None,
        groups: int | None = None,
    ) -> None:
        super().__init__(
            weight,
            bias,
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            dilation=dilation,
            groups=groups,
        )


class Linear(Layer):
    """``x @ weight.T + bias`` for an ``(out, in)`` weight, over any leading axes of `x`."""

    __module__ = "mkldnn_py"
    _kind = "linear"

    def __init__(self, weight: Any, bias: Any = None) -> None:
        super().__init__(weight, bias)
