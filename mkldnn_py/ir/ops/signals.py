"""Fourier transforms. The last axis of a signal holds its real parts, and then any imaginary ones."""

from typing import Any

import numpy as np

from mkldnn_py.ir.ops.operation import Form, Formed, Known, Operation, axis_of, require, widened, with_size
from mkldnn_py.values.dtypes import Array


def _numbers(x: Array) -> Any:
    return widened(x)[..., 0] + 1j * widened(x)[..., 1] if x.shape[-1] == 2 else widened(x)[..., 0]


def _parts(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1)


def _axis_and_length(x: Formed, length: Known | None, axis: Known | None, is_halved: bool) -> tuple[int, int]:
    chosen = axis_of(-2 if axis is None else axis.item(), x.ndim)
    require(chosen < x.ndim - 1 and x.shape[-1] in (1, 2), "a last axis of size 1 or 2, and another to transform")
    count = length.item() if length is not None else 2 * (x.shape[chosen] - 1) if is_halved else x.shape[chosen]
    require(count > 0, "a positive length")
    return chosen, count


def _dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Any:
    chosen, count = _axis_and_length(x, length, axis, bool(inverse and onesided))
    if inverse and onesided:
        return np.fft.irfft(_numbers(x), count, chosen)[..., None]
    return _parts((np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(_numbers(x), count, chosen))


def _dft_form(
    x: Formed, length: Known | None = None, axis: Known | None = None, *, inverse: int = 0, onesided: int = 0
) -> Form:
    chosen, count = _axis_and_length(x, length, axis, bool(inverse and onesided))
    shape = with_size(x.shape[:-1], chosen, count // 2 + 1 if onesided and not inverse else count)
    return Form((*shape, 1 if inverse and onesided else 2), x.dtype)


def _frame_length(window: Formed | None, length: Known | None) -> Any:
    require(window is not None or length is not None, "a window or a frame_length")
    count = length.item() if length is not None else window.size  # type: ignore[union-attr]
    require(window is None or window.shape == (count,), "a window of the frame's length")
    return count


def _stft(x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1) -> Any:
    """In float32 a bin of a steady signal often cancels to just 0, and models that divide by it for a phase get NaN."""
    signal = _numbers((x if x.ndim == 3 else x[..., None]).astype(np.float64))
    frames = np.lib.stride_tricks.sliding_window_view(signal, _frame_length(window, length), 1)[:, :: step.item()]
    return _parts((np.fft.rfft if onesided else np.fft.fft)(frames if window is None else frames * widened(window)))


def _stft_form(
    x: Formed, step: Known, window: Formed | None = None, length: Known | None = None, *, onesided: int = 1
) -> Form:
    count = _frame_length(window, length)
    require(x.ndim == 2 or (x.ndim == 3 and x.shape[2] in (1, 2)), "a signal (batch, samples, 1 or 2)")
    require(step.item() > 0 and 0 < count <= x.shape[1], f"a positive step, and a signal of at least {count} samples")
    return Form(
        (x.shape[0], (x.shape[1] - count) // step.item() + 1, count // 2 + 1 if onesided else count, 2), x.dtype
    )


OPS = {"DFT": Operation(_dft, _dft_form, (1, 2)), "STFT": Operation(_stft, _stft_form, (1, 3))}
