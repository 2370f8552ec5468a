"""Text for an 80-column terminal."""

import textwrap
import time
from collections.abc import Iterable, Sequence

COLUMNS = 79


def escape(text: str) -> str:
    """Leaves only printable ASCII, so that text from a file or a host cannot drive the terminal."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char if " " <= char <= "~" else ascii(char)[1:-1].replace("\x7f", r"\x7f")
                   for char in text)


def fold(text: str, label: str = "", indent: int = 2) -> str:
    return textwrap.fill(text, COLUMNS, initial_indent=label, break_on_hyphens=False,
                         subsequent_indent=" " * max(indent, len(label)))


def sentence(text: str) -> str:
    return text[0].upper() + text[1:] + "."


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 300:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(amount: float) -> str:
    for unit in "B", "kB", "MB", "GB", "TB":
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} PB"


def clock(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def some(items: Sequence[str], most: int = 4) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def ranks(numbers: Iterable[int]) -> str:
    """As in "rank 3", or "ranks 0-2, 7"."""
    ordered = sorted(set(numbers))
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs[:4])
    rest = sum(high - low + 1 for low, high in runs[4:])
    return f"rank{'s' * (len(ordered) > 1)} {words}" + (f" and {rest} more" if rest else "")


def table(rows: Sequence[Sequence[str]], aligns: str, margin: str = "  ") -> list[str]:
    """`aligns` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [margin + "  ".join(f"{cell:{align}{width}}" for cell, align, width
                               in zip(row, aligns, widths)).rstrip() for row in rows]
