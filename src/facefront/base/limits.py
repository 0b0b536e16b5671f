"""Limits on input, well above real use. Each is checked before the memory is asked for."""

from facefront.base.errors import InputError

MAX_PIXELS = 160_000_000
MAX_ARRAY_BYTES = 16 * 2**30
MAX_RECORD_BYTES = 8 * 2**30


def check_limit(amount: int, limit: int, unit: str, source: object, advice: str) -> None:
    """Raise an `InputError` that names `source` if its `amount` of `unit` exceeds `limit`."""
    if amount > limit:
        raise InputError(f"{source} has {amount:,} {unit}, past the limit of {limit:,}: {advice}")
