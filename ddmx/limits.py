"""The largest problems that ddmx accepts, checked before any slow work starts."""

from ddmx.errors import DdmxError

LIMITS: dict[str, int] = {
    "trials": 50_000_000,
    "subjects": 100_000,
    "conditions": 5_000,
    "coefficients per subject": 500,
    "correlations": 1_500,
    "draws over all chains": 1_000_000,
    "bytes in one array": 8 * 2**30,
}


def check_limit(what: str, amount: int, remedy: str) -> None:
    """Refuse an ``amount`` beyond ``LIMITS[what]``."""
    if amount > LIMITS[what]:
        raise DdmxError(f"This needs {amount:,} {what}; the limit is {LIMITS[what]:,}. {remedy}")
