"""One graph for each family of fusions. As a script, it prints their partition counts as JSON."""

import json

import numpy as np
from checked_graph import Checked

import mkldnn_py as mk

IMAGE = (1, 16, 8, 8)


def norm_inputs(g, count=4):
    return [g.positive(16) for _ in range(count)]


def conv_block(g):
    x = y = g.input(1, 32, 8, 8)
    for outputs, inputs, kernel in ((8, 32, 1), (8, 8, 3), (32, 8, 1)):
        y = g.conv(y, g.weight(outputs, inputs, kernel, kernel), g.weight(outputs), padding=kernel // 2)
        y = g.relu(y) if outputs == 8 else y
    return g.relu(g.add(y, x))


def conv_stage(g):
    def conv(x, outputs, kernel):
        return g.conv(x, g.weight(outputs, x.shape[1], kernel, kernel), g.weight(outputs), padding=kernel // 2)

    x = g.input(*IMAGE)
    for block in range(3):
        y = conv(g.relu(conv(g.relu(conv(x, 8, 1)), 8, 3)), 32, 1)
        x = g.relu(g.add(y, x if block else conv(x, 32, 1)))
    return x


def attention(g, masked):
    q, k, v = (g.input(1, 2, 16, 8) for _ in range(3))
    scores = g.divide(g.matmul(q, k, transpose_b=True), g.positive(1))
    y = g.matmul(g.softmax(g.add(scores, g.input(1, 1, 1, 16)) if masked else scores), v)
    return g.reorder(g.transpose(y, order=(0, 2, 1, 3))) if masked else y


def gated_mlp(g):
    x = g.input(4, 16)
    gate = g.matmul(x, g.weight(16, 32))
    return g.matmul(g.multiply(g.multiply(gate, g.sigmoid(gate)), g.matmul(x, g.weight(16, 32))), g.weight(32, 16))


def shuffle(g):
    split = g.reshape(g.input(*IMAGE), shape=(1, 4, 4, 8, 8))
    return g.reshape(g.transpose(split, order=(0, 2, 1, 3, 4)), shape=IMAGE)


def int8(g, kind, shape, weight, axis):
    x = g.dequantize(g.input(array=g.rng.integers(0, 256, shape, np.uint8)), scale=2**-6, zero_point=0)
    w = g.dequantize(g.constant(g.rng.integers(-64, 64, weight, np.int8)), scale=[2**-7] * weight[axis], axis=axis)
    return g.quantize(g.relu(getattr(g, kind)(x, w)), scale=2**-3)


FAMILIES = {
    "convolution with post-ops": lambda g: g.relu(
        g.add(
            g.batch_norm(g.conv(g.input(*IMAGE), g.weight(16, 16, 3, 3), padding=1), *norm_inputs(g)), g.input(*IMAGE)
        )
    ),
    "transposed convolution with post-ops": lambda g: g.tanh(
        g.conv_transpose(g.input(*IMAGE), g.weight(16, 4, 3, 3), g.weight(8), stride=2, groups=2, output_padding=1)
    ),
    "matmul with post-ops": lambda g: g.add(
        g.gelu(g.matmul(g.input(2, 5, 16), g.weight(16, 8), g.weight(8))), g.input(2, 5, 8)
    ),
    "conv block: one bottleneck": conv_block,
    "conv block: a stage of three": conv_stage,
    "attention, plain": lambda g: attention(g, False),
    "attention, masked, then transpose and reorder": lambda g: attention(g, True),
    "gated MLP": gated_mlp,
    "binary, matmul, binary": lambda g: g.add(
        g.matmul(g.multiply(g.input(4, 16), g.input(4, 16)), g.weight(16, 8)), g.input(4, 8)
    ),
    "batch norm with relu": lambda g: g.relu(g.batch_norm(g.input(*IMAGE), *norm_inputs(g))),
    "layer norm with post-ops": lambda g: g.relu(g.layer_norm(g.input(2, 5, 16), *norm_inputs(g, 2))),
    "group norm with post-ops": lambda g: g.relu(g.group_norm(g.input(*IMAGE), *norm_inputs(g, 2), groups=4)),
    "pooling with a binary op": lambda g: g.add(
        g.max_pool(g.input(*IMAGE), kernel=3, stride=2, padding=1), g.input(1, 16, 4, 4)
    ),
    "eltwise with a binary op": lambda g: g.multiply(g.sigmoid(g.input(*IMAGE)), g.input(*IMAGE)),
    "binary with post-ops": lambda g: g.relu(g.subtract(g.input(*IMAGE), g.input(16, 1, 1))),
    "softmax with post-ops": lambda g: g.multiply(g.softmax(g.input(4, 16)), g.input(4, 16)),
    "interpolate with post-ops": lambda g: g.relu(g.interpolate(g.input(*IMAGE), sizes=(12, 16), mode="linear")),
    "reduction with post-ops": lambda g: g.relu(g.reduce_mean(g.input(*IMAGE), axes=(2, 3), keep_dims=True)),
    "concat": lambda g: g.concat(g.input(*IMAGE), g.input(1, 3, 8, 8), g.input(*IMAGE), axis=1),
    "sum of several": lambda g: g.add(g.add(g.add(g.input(*IMAGE), g.input(*IMAGE)), g.input(*IMAGE)), g.input(*IMAGE)),
    "reorder with a sum": lambda g: g.add(g.reorder(g.input(*IMAGE)), g.input(*IMAGE)),
    "channel shuffle": shuffle,
    "int8 convolution": lambda g: int8(g, "conv", IMAGE, (16, 16, 3, 3), 0),
    "int8 matmul": lambda g: int8(g, "matmul", (4, 32), (32, 16), 1),
    "a single op": lambda g: g.avg_pool(g.input(*IMAGE), kernel=2),
}


def build(name):
    g = Checked(np.random.default_rng(0))
    g.output(FAMILIES[name](g))
    return g


def count(name):
    """Return the number of partitions, or None if one of them cannot run."""
    partitions = build(name).graph.partition()
    return len(partitions) if all(partition.supported for partition in partitions) else None


if __name__ == "__main__":
    print(json.dumps({"onednn": mk.info()["onednn"], "counts": {name: count(name) for name in FAMILIES}}))
