"""Numbers and names as the report writes them."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd

MINUS, MISSING = "\N{MINUS SIGN}", "\N{EN DASH}"

_SPLITS = {
    "blocks": "spatial blocks",
    "buffered": "buffered folds",
    "given": "the given folds",
    "groups": "held-out groups",
    "knndm": "distance-matched folds",
    "random": "random folds",
    "systematic": "the systematic test set",
}


def decimals_for(values: Iterable[float]) -> int:
    """How many decimals give the typical one of these values three significant digits."""
    sizes = sorted(abs(value) for value in values if pd.notna(value) and 0 < abs(value) < math.inf)
    return min(max(0, 2 - math.floor(math.log10(sizes[len(sizes) // 2]))), 8) if sizes else 0


def number(value: float | None, decimals: int | None = None) -> str:
    """
    >>> number(5.781), number(12345.6), number(-0.0001, 2)
    ('5.78', '12,346', '0.00')
    """
    if value is None or pd.isna(value):
        return MISSING
    if abs(value) >= 1e12:
        return f"{value:.3g}".replace("-", MINUS)
    return f"{value:z,.{decimals_for([value]) if decimals is None else decimals}f}".replace(
        "-", MINUS
    )


def amount(value: float, unit: str) -> str:
    return f"{number(value)}\N{NO-BREAK SPACE}{unit}" if unit else number(value)


def percent(share: float | None, decimals: int = 0) -> str:
    return MISSING if share is None or pd.isna(share) else f"{number(100 * share, decimals)}%"


def level(share: float) -> str:
    """A share that the user chose, with all its digits."""
    return f"{100 * share:g}%"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value, 3)


def distance(metres: float) -> str:
    return amount(metres / 1000, "km") if metres >= 1000 else f"{metres:.0f}\N{NO-BREAK SPACE}m"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """
    >>> listed(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def split_name(split: str) -> str:
    return _SPLITS.get(split, split)


def candidate_name(model: str, kriging: str) -> str:
    return model if kriging == "none" else f"{model} with {kriging} kriging"


def scenario_name(split: str, coordinates: bool) -> str:
    return f"{split} split" + (", with coordinates" if coordinates else "")
