"""Lists and counts as they stand in a sentence."""

from collections.abc import Iterable


def listed(words: Iterable[str]) -> str:
    """Return "a, b and c", without repeats."""
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    """Return "1 trial" or "1,200 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
