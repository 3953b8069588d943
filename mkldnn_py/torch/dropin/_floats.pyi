from mkldnn_py.values.dtypes import Array

def normalizing(
    weight: object, bias: object, mean: object, variance: object, epsilon: float, channels: int
) -> tuple[Array, Array] | None: ...
