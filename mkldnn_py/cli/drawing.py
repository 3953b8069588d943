"""Draw how a tensor's axes are blocked."""

import math

from mkldnn_py.values import notation
from mkldnn_py.values.record import Record
from mkldnn_py.values.text import table

_SHOWN = 16  # indices along each side of the grid


def draw(known: Record) -> str:
    """Return the axes, the loops that walk the memory in order, and a grid of offsets."""
    desc, names = known.desc, _axis_names(known)
    levels = desc.levels()
    splits = [" x ".join(str(size) for size, _ in reversed(parts)) for parts in levels]
    axes = zip("abcdefghijkl", names, desc.shape, desc.padded_shape, splits, strict=False)
    loops = [(axis, levels[axis][-1][0], desc.strides[axis]) for axis in notation.parse(desc.layout)[0]]
    step = math.prod(size for _, size in desc.blocks)
    for axis, size in desc.blocks:
        loops.append((axis, size, step := step // size))
    lines = [table(("axis", "meaning", "size", "padded", "split"), axes), "", "in memory, outermost first:"]
    for depth, (axis, size, stride) in enumerate(loops):
        part = "within a block of " if depth >= len(names) else "blocks of " if len(levels[axis]) > 1 else ""
        lines.append(f"{'  ' * depth}{size} {part}{names[axis]}, {stride} apart")
    return "\n".join([*lines, "", _grid(known, names)] if len(names) > 1 and desc.size else lines)


def _axis_names(known: Record) -> list[str]:
    if known.role is None:
        return list("abcdefghijkl"[: len(known.desc.shape)])
    channels = ["out", "in"] if known.transposed == known.role.geometry.transposed else ["in", "out"]
    return [*["group"][: known.groups > 1], *channels, *["depth", "height", "width"][5 - len(known.shape) :]]


def _grid(known: Record, names: list[str]) -> str:
    """Show the offsets of the first elements along two axes, blocked ones if there are any."""
    desc = known.desc
    across, down, *_ = dict.fromkeys([*(axis for axis, _ in reversed(desc.blocks)), *range(len(names))])

    def offset(axis: int, index: int) -> int:
        total = 0
        for size, stride in desc.levels()[axis]:
            index, digit = divmod(index, size)
            total += digit * stride
        return total

    rows, columns = (range(min(desc.padded_shape[axis], _SHOWN)) for axis in (down, across))
    cells = [
        [
            row,
            *(
                offset(down, row) + offset(across, k) if row < desc.shape[down] and k < desc.shape[across] else "."
                for k in columns
            ),
        ]
        for row in rows
    ]
    grid = table([f"{names[down]}\\{names[across]}", *map(str, columns)], cells)
    return f"offsets of the first elements ('.' is padding):\n{grid}"
