"""Threads that mix calls, new shapes, evictions and `clear_cache`: `python tests/safety/stress.py SECONDS [SEED]`.

Every value is a small integer, so each result must equal NumPy's exactly.
"""

import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import mkldnn_py as mk
from mkldnn_py.graph import Graph

CHANNELS = 32


def small(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def convolve(x, weight):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
    return np.tensordot(windows, weight, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


class Model:
    def __init__(self, rng):
        self.weight, self.matrix = small(rng, CHANNELS, CHANNELS, 3, 3), small(rng, 48, CHANNELS)
        general = mk.reorder_conv2d_weight(self.weight, padding=1)
        tuned = mk.reorder_conv2d_weight(self.weight, padding=1, input_size=(2, CHANNELS, 12, 12))
        self.convs = [mk.Conv(weight) for weight in (general, tuned, tuned, general.to_layout("OIhw4i4o"))]
        self.up = mk.ConvTranspose(self.weight[..., ::-1, ::-1].swapaxes(0, 1), padding=1)
        self.int8 = mk.Conv(self.weight.astype(np.int8), padding=1)
        self.linear, self.graph = mk.Linear(self.matrix), self.compile((1, CHANNELS, 6, 6))

    def compile(self, shape):
        g = Graph()
        x = g.input(shape)
        g.output(g.relu(g.add(g.conv(x, g.constant(self.weight), padding=1), x)))
        return g.compile()

    def act(self, rng):
        """Do one thing. Return what it gave and what it should have, or nothing."""
        choice = rng.integers(20)
        x = small(rng, 2, CHANNELS, *([12, 12] if rng.random() < 0.5 else rng.integers(3, 15, 2)))
        y, residual = convolve(x, self.weight), mk.Attr().sum(x).eltwise("relu")
        if choice < 8:
            return self.convs[choice % 4](x, residual), np.maximum(y + x, 0)
        if choice == 8:
            out = self.convs[0](x)
            return self.convs[1](x, mk.Attr().sum(out), out=out), 2 * y
        if choice == 9:
            return self.up(x, residual), np.maximum(y + x, 0)
        if choice == 10:
            return self.int8(x.astype(np.int8)), y
        if choice == 11:
            rows = small(rng, rng.integers(1, 100), CHANNELS)
            return self.linear(rows, mk.Attr().eltwise("relu")), np.maximum(rows @ self.matrix.T, 0)
        if choice == 12:
            return mk.from_dense(x, layout="nChw8c").to_dense(), x
        if choice == 13:
            return self.compile(x.shape)(x)[0], np.maximum(y + x, 0)
        if choice == 14:
            x = small(rng, 1, CHANNELS, 6, 6)
            return self.graph(x)[0], np.maximum(convolve(x, self.weight) + x, 0)
        if choice == 15:
            return mk.set_cache_capacity(int(rng.choice([0, 1, 3, 512])))
        if choice == 16:
            return mk.set_num_threads(int(rng.integers(1, 4)))
        return mk.clear_cache()


def serve(model, rng, end):
    checked = 0
    while time.monotonic() < end or checked < 50:
        if (pair := model.act(rng)) is not None:
            np.testing.assert_array_equal(*pair)
            checked += 1
    return checked


def main(seconds, seed=0):
    warnings.simplefilter("ignore", mk.RepackWarning)
    sys.setswitchinterval(1e-4)
    model, end = Model(np.random.default_rng(seed)), time.monotonic() + seconds
    with ThreadPoolExecutor(5) as pool:
        counts = pool.map(lambda rng: serve(model, rng, end), np.random.default_rng(seed).spawn(5))
        print(sum(counts), "results were right")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
