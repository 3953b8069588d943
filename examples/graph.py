"""Let oneDNN Graph fuse a convolution, an addition and a ReLU. It needs NumPy only."""

import numpy as np

from mkldnn_py.graph import Graph

rng = np.random.default_rng(0)
weight, images = rng.standard_normal((8, 8, 3, 3), np.float32), rng.standard_normal((1, 8, 16, 16), np.float32)

g = Graph()
x = g.input(images.shape)
g.output(g.relu(g.add(g.conv(x, g.constant(weight), padding=1), x)))

run = g.compile()
print(run.partitions)
[y] = run(images)

windows = np.lib.stride_tricks.sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
np.testing.assert_allclose(y, np.maximum(np.einsum("nihwkl,oikl->nohw", windows, weight) + images, 0), atol=1e-4)
print(f"{len(run.partitions)} partition, and it matches NumPy")
