"""`Operator`: a weight with its geometry. It prepares a call, and runs it."""

from typing import Any

from mkldnn_py.engine import thread_count
from mkldnn_py.layers import repacks
from mkldnn_py.layers.prepare import Prepared, prepare
from mkldnn_py.onednn.choice import Choice, LayerCall
from mkldnn_py.tensor import Tensor, stored_bytes, to_record
from mkldnn_py.values import cache
from mkldnn_py.values.casts import cast
from mkldnn_py.values.dtypes import TO_NUMPY, Array, DataType
from mkldnn_py.values.role import Role


class Operator:
    """A weight and a geometry.

    A weight that came `dense` was packed without knowing the input, so its first repack is only its packing.
    """

    def __init__(self, name: str, weight: Tensor, role: Role, dense: bool) -> None:
        self.name, self.weight, self.role, self.dense = name, weight, role, dense
        self.last: Choice | None = None
        self._data = stored_bytes(weight)
        self._first_packing: object = None
        tuned_for = weight.role and weight.role.input_size
        # Text hashes once, and this is in the key of every call.
        self._key = repr((weight.desc, weight.groups, weight.transposed, tuned_for, role.geometry))

    def prepare(self, *call: Any) -> Prepared:
        """Return the way to run the `LayerCall` that has these fields, from the cache if it is there."""
        key = (self._key, thread_count(), call)
        prepared: Prepared | None = cache.kernels.get(key)
        return prepared or cache.kernels.put(
            key, prepare(self.name, to_record(self.weight), self.role, LayerCall(*call))
        )

    def run(self, prepared: Prepared, x: Array, bias: Array | None, result: Array, operands: tuple[Array, ...]) -> None:
        """Run on arrays that lie as `prepared` was told."""
        self.last = prepared.choice or self.last
        if x.dtype is not TO_NUMPY[prepared.src_type] and prepared.choice is not None:
            x = cast(x, prepared.src_type, self.name)
        prepared.program.execute(x, self.weights_for(prepared), bias, result, *operands)

    def weights_for(self, prepared: Prepared) -> Array:
        """Return the bytes that `prepared` reads: the stored ones, or a repacked copy."""
        choice, place = prepared.choice, prepared.placement
        if choice is None or choice.repack is None:
            return self._data
        quiet, integers = self.dense or place == self._first_packing, prepared.call.src_type is DataType.u8
        data, new = repacks.repacked(self.weight, self.role, choice.desc, place, integers=integers, count=not quiet)
        if new and quiet:
            self.dense, self._first_packing = False, place
        elif new:
            repacks.warn(self.name, self.weight, self.role, choice, prepared.call.src)
        return data
