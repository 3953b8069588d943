"""Show text from files safely."""

import re
from collections.abc import Iterable, Sequence

_LONGEST_WORD = 240
_LONGEST_MESSAGE = 900


def abridged(message: str) -> str:
    """Cut the middle out of each very long word, and then out of a very long message."""
    words = re.sub(r"\S+", lambda word: _ends(word[0], _LONGEST_WORD), _ends(message, 100 * _LONGEST_MESSAGE))
    return _ends(words, _LONGEST_MESSAGE)


def _ends(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 3]}...{text[-length // 3 :]}"


def printable(text: object) -> str:
    """Spell out control and other invisible characters, so that a name cannot act on a terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return aligned columns. No cell is cut or wrapped, so the result can be searched."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [min(max(map(len, column)), 100) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
