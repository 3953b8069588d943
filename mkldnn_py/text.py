"""Show text from files safely."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Spell out control and other invisible characters, so that a name cannot act on a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return aligned columns. No cell is cut or wrapped, so the result can be searched."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [min(max(map(len, column)), 100) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
