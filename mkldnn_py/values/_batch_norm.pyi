from mkldnn_py.values.dtypes import Array

def normalizing(
    weight: Array | None, bias: Array | None, mean: Array, variance: Array, epsilon: float
) -> tuple[Array, Array]: ...
