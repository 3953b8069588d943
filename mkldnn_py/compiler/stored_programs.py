"""The programs that a compiled file holds, so that a process which opens it needs no compiler."""

from typing import Any

import numpy as np

from mkldnn_py.artifact import writer
from mkldnn_py.compiler import listing, tracing
from mkldnn_py.compiler.listing import Listing
from mkldnn_py.compiler.streaming.plan import usual_pairs
from mkldnn_py.compiler.streaming.planning import planned
from mkldnn_py.engine import VERSION
from mkldnn_py.ir.model import Blueprint, PendingWeight
from mkldnn_py.ir.stored_ports import PROGRAM_CONSTANTS
from mkldnn_py.values import limits
from mkldnn_py.values.record import PROGRAM, STREAM


def add_programs(blueprint: Blueprint, tensors: dict[str, writer.Pending]) -> dict[str, Any]:
    """Return the extensions for those that can be made, and that the header has room for. Add to the `tensors`."""
    if PROGRAM_CONSTANTS in tensors:
        return {}
    pending: dict[str, Any] = {
        name: PendingWeight(x.record.shape, blueprint.constants[name].dtype, x.record.desc, x.make)
        for name, x in tensors.items()
        if x.record is not None
    }
    blueprint, extensions, made = blueprint._replace(constants=blueprint.constants | pending), {}, bytearray()
    room = limits.STORED_PROGRAM_NUMBERS
    if pairs := usual_pairs(blueprint.inputs, blueprint.outputs):
        plan, _, listings = planned(blueprint, pairs)
        if (needed := sum(map(_numbers, listings.values()))) <= room:
            programs = {name: listing.to_json(each, made) for name, each in listings.items()}
            extensions[STREAM], room = {"version": VERSION, "plan": plan, "programs": programs}, room - needed
    if (usual := tracing.usual_listing(blueprint)) is not None and _numbers(usual) <= room:
        extensions[PROGRAM] = listing.to_json(usual, made)
    if extensions:
        tensors[PROGRAM_CONSTANTS] = writer.pending_value(PROGRAM_CONSTANTS, np.frombuffer(made, np.uint64))
    return extensions


def _numbers(found: Listing) -> int:
    return 3 * len(found.formulas) + sum(len(call.sizes) + len(call.settings) + 30 for call in found.calls)
