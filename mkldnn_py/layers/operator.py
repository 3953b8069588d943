"""Run one weight on channels-last arrays."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkldnn_py import _memory, _runtime, cache, kernels
from mkldnn_py._primitive import Primitive
from mkldnn_py.casts import cast
from mkldnn_py.dtypes import FROM_NUMPY, Array, DataType, Shape
from mkldnn_py.geometry import Pairs
from mkldnn_py.kernels import PostOp
from mkldnn_py.layers import chain, integer, planning, repacks
from mkldnn_py.layers.chain import Call, Link
from mkldnn_py.layers.planning import Choice
from mkldnn_py.record import Role
from mkldnn_py.reorder import contiguous
from mkldnn_py.tensor import Tensor, stored_bytes, to_record

F32 = np.dtype(np.float32)
_ADD_FULL, _SUM = PostOp("add", operand="full"), PostOp("sum")


class Plan(NamedTuple):
    """A choice with its kernel generated. It holds no weights, so equal layers share it."""

    choice: Choice
    primitive: Primitive
    placement: object


class Operator:
    """A weight and a geometry.

    A weight that came `dense` was packed without knowing the input, so its first repack is only its packing.
    """

    def __init__(self, name: str, weight: Tensor, role: Role, dense: bool) -> None:
        self.name, self.weight, self.role, self.dense = name, weight, role, dense
        self.last: Choice | None = None
        self._data = stored_bytes(weight)
        tuned_for = weight.role and weight.role.input_size
        # Text hashes once, and this is in the key of every call.
        self._key = repr((weight.desc, weight.groups, weight.transposed, tuned_for, role.geometry))

    @functools.cached_property
    def integers(self) -> integer.IntegerWeight:
        return integer.IntegerWeight(self.name, self.weight)

    def plan(self, src: Shape, src_type: DataType, bias: bool, links: Sequence[Link], pad_first: bool = False) -> Plan:
        """Return the kernel for a call, from the cache if it is there."""
        post_ops = tuple([link[0] for link in links])
        key = (self._key, src, src_type, bias, post_ops, pad_first, _runtime.thread_count())
        plan: Plan | None = cache.kernels.get(key)
        if plan is None:
            stored = to_record(self.weight)
            choice = planning.choose(
                self.name, stored, self.role, src, src_type, bias=bias, post_ops=post_ops, pad_first=pad_first
            )
            place = planning.placement(choice.desc, self.role.groups, self.role.geometry.transposed)
            plan = cache.kernels.put(key, Plan(choice, kernels.generate(choice.request), place))
        return plan

    def run_float(self, x: Array, call: Call, bias: Array | None, links: list[Link], result: Array) -> None:
        """Compute `result` from floats of any strides."""
        if not result.size or not self.weight.desc.size:
            result[...] = 0 if bias is None else bias
            return chain.run(links, result)
        plan = self.plan(call.src, FROM_NUMPY[x.dtype], bias is not None, links)
        self._execute(plan, _padded(x, plan.choice.padding, 0), call, bias, links, result)

    def accumulates(self, x: Array, call: Call, bias: Array | None, links: list[Link], result: Array) -> bool:
        """Run a chain that starts by adding `result` itself, in place, and tell whether there was a kernel for that.

        A residual addition then costs no further pass over memory.
        """
        step, operand = links[0]
        if step != _ADD_FULL or operand is None or not self.weight.desc.size or self.role.kind != "conv":
            return False
        rest = [(_SUM, None), *links[1:]]
        if operand.__array_interface__["data"][0] != result.__array_interface__["data"][0] or not can_write(
            result, x, rest
        ):
            return False
        plan = self.plan(call.src, FROM_NUMPY[x.dtype], bias is not None, rest)
        if plan.choice.fused:
            self._execute(plan, _padded(x, plan.choice.padding, 0), call, bias, rest, result)
        return plan.choice.fused > 0

    def run_integer(self, x: Array, zero_point: int, call: Call, links: list[Link], result: Array) -> Array | None:
        """Compute `result` from the exact sums for u8 input.

        Return those sums too if they could not pass through a float unchanged.
        """
        weight = self.integers
        if not result.size or not self.weight.desc.size:
            self.run_float(x, call, None, links, result)
            return None
        # oneDNN's own zero points fall to its reference kernel, so pad with ours and take it off the sums.
        offset = -zero_point * weight.sums
        plan = self.plan(call.src, DataType.u8, bool(zero_point), links, bool(zero_point))
        limit = weight.exact_up_to(plan.primitive.kernel, plan.choice.src_type)
        if limit >= 255 or max(int(x.max()), zero_point) <= limit:
            bias = offset.astype(F32) if zero_point else None
            self._execute(plan, _padded(x, plan.choice.padding, zero_point), call, bias, links, result)
            return None
        plan = self.plan(call.src, DataType.u8, False, [], bool(zero_point))
        sums = integer.sum_by_planes(
            _padded(x, plan.choice.padding, zero_point),
            weight.exact_up_to(plan.primitive.kernel, plan.choice.src_type),
            lambda plane: self._execute(plan, contiguous(plane), call, None, [], result),
        )
        sums += offset
        result[...] = sums
        chain.run(links, result)
        return sums

    def _execute(self, plan: Plan, x: Array, call: Call, bias: Array | None, links: list[Link], result: Array) -> Array:
        choice = self.last = plan.choice
        weights = self._data if choice.repack is None else self._repacked(plan, call, x.dtype == np.uint8)
        arrays = [cast(x, choice.src_type, self.name), weights]
        arrays += (result,) if bias is None else (bias, result)
        arrays += [operand for _, operand in links[: choice.fused] if operand is not None]
        plan.primitive.execute(arrays)
        if choice.fused < len(links):
            chain.run(links[choice.fused :], result)
        return result

    def _repacked(self, plan: Plan, call: Call, integers: bool) -> Array:
        desc, quiet = plan.choice.desc, self.dense
        data, new = repacks.repacked(self.weight, self.role, desc, plan.placement, integers=integers, count=not quiet)
        if new:
            self.dense = False
            if not quiet:
                repacks.warn(self.name, self.weight, self.role, plan.choice, call.src, 5)
        return data


def can_write(target: Array, x: Array, links: list[Link]) -> bool:
    """Tell whether a kernel may write straight to `target`."""
    inputs = (x, *[operand for _, operand in links if operand is not None])
    return target.dtype == F32 and target.flags.carray and not any(np.may_share_memory(target, a) for a in inputs)


def _padded(x: Array, padding: Pairs | None, value: int) -> Array:
    """Return a channels-last array contiguous, with `value` around its spatial axes."""
    if padding is None:
        return contiguous(x)
    pairs = (*[(0, 0)] * (x.ndim - len(padding) - 1), *padding, (0, 0))
    result = _memory.empty(tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)), x.dtype)
    result.fill(value)
    result[tuple(slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, pairs, strict=True))] = x
    return result
