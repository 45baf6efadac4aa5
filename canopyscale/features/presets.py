"""The spectral indices, and the presets that choose among them.

To add an index, give it a line in `INDICES` and name it in a preset.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.grid import BANDS

_ETA = "((2 * (nir * nir - red * red) + 1.5 * nir + 0.5 * red) / (nir + red + 0.5))"

# Formulas of 0-1 reflectance, made of bands, numbers, + - * /, sqrt(a) and nd(a, b), which is
# (a - b) / (a + b). A ratio whose denominator is not positive is missing on that date.
INDICES = {
    **{f"nd_{a}_{b}": f"nd({a}, {b})" for a, b in combinations(BANDS, 2)},
    "ndvi": "nd(nir, red)",
    "nd54": "nd(swir1, nir)",  # the digits are Landsat TM's band numbers
    "nd53": "nd(swir1, red)",
    "nd57": "nd(swir1, swir2)",
    "savi": "1.5 * (nir - red) / (nir + red + 0.5)",
    "msavi": "nir + 0.5 - sqrt((nir - 0.5) * (nir - 0.5) + 2 * red)",
    "evi": "2.5 * (nir - red) / (nir + 6 * red - 7.5 * blue + 1)",
    "gemi": f"{_ETA} * (1 - 0.25 * {_ETA}) - (red - 0.125) / (1 - red)",
}


@dataclass(frozen=True)
class Preset:
    """Bands and indices to reduce through time, and those whose medians are seen in windows."""

    variables: tuple[str, ...]
    percentiles: tuple[float, ...] = (25, 50, 75)
    windowed: tuple[str, ...] = ()
    window_sizes: tuple[int, ...] = ()


_LONG_WAVES = ("red", "nir", "swir1", "swir2")  # those that haze disturbs least
_DIFFERENCES = tuple(f"nd_{a}_{b}" for a, b in combinations(_LONG_WAVES, 2))
_VISIBLE = ("nd_blue_green", "nd_green_red", "nd_green_nir", "nd_green_swir1")

PRESETS = {
    "full": Preset(
        (*BANDS, *_DIFFERENCES, *_VISIBLE, "savi", "evi"),
        windowed=(*_LONG_WAVES, *_DIFFERENCES),
        window_sizes=(3, 5, 9),
    ),
    "amazon": Preset((*_LONG_WAVES, *_DIFFERENCES)),
    "eucalyptus": Preset(
        (*BANDS, "ndvi", "nd54", "nd53", "nd57", "savi", "msavi", "evi", "gemi"), percentiles=(50,)
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise CanopyscaleError(f"There is no preset {name!r}. {suggest(str(name), PRESETS)}")
    return PRESETS[name]


def reach(window_sizes: Iterable[int]) -> int:
    """How many cells the widest window reaches from its centre."""
    return max(window_sizes, default=1) // 2


def checked_percentiles(given: Iterable[float] | float) -> tuple[float, ...]:
    """One or more numbers from 0 to 100, each once."""
    try:
        percentiles = [float(each) for each in (given if isinstance(given, Iterable) else [given])]
    except (TypeError, ValueError):
        percentiles = []
    if isinstance(given, str) or not percentiles or not all(0 <= p <= 100 for p in percentiles):
        raise CanopyscaleError(
            f"The percentiles are {given!r}. Give numbers from 0 to 100, such as [25, 50, 75]."
        )
    return tuple(dict.fromkeys(percentiles))
