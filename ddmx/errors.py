"""The errors that ddmx raises for input that the user can put right."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any


class DdmxError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class UnresolvedError(DdmxError):
    """The solver cannot reach its stated accuracy for these parameters."""


class FitWarning(UserWarning):
    """A fit did not converge, left trials out, or has a doubt about them."""


def require_known(kind: str, names: Iterable[object], valid: Collection[object]) -> None:
    """Raise `unknown` for the first of ``names`` that is not ``valid``."""
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)


def unknown(kind: str, name: object, valid: Iterable[object]) -> DdmxError:
    """Return the error for a misspelt name, listing the valid ones."""
    names = [str(item) for item in valid]
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return DdmxError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def check_count(name: str, value: Any, least: int) -> int:
    """Return a whole number that is at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise DdmxError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return int(value)
