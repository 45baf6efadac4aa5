"""Variogram models, with gstat's parameters."""

from dataclasses import dataclass
from math import factorial

import numpy as np
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.jit import kernel
from canopyscale.core.lanes import Lanes, full_like, fused, root, where

MODELS = ("spherical", "exponential", "gaussian", "nugget")
SPHERICAL, EXPONENTIAL, GAUSSIAN, NUGGET = range(4)

_GSTAT_NAMES = {model[:3]: model for model in MODELS}
# Where each model reaches its sill, or 95% of it, in units of `range`.
_PRACTICAL_RANGES = (1.0, float(np.log(20)), float(np.sqrt(np.log(20))), 0.0)
_TAYLOR = tuple((-1 / 64) ** power / factorial(power) for power in range(7, -1, -1))


@dataclass(frozen=True)
class Variogram:
    """Semivariance as a function of distance h: `nugget + partial_sill * f(h / range)`.

    Parameters
    ----------
    model
        "spherical": f(u) = 1.5 u - 0.5 u³, and 1 beyond u = 1. "exponential": 1 - exp(-u).
        "gaussian": 1 - exp(-u²). "nugget": no spatial structure.
    nugget, partial_sill
        In the squared units of the values.
    range
        In the units of the coordinates. See also `practical_range`.

    Examples
    --------
    >>> Variogram("spherical", nugget=1, partial_sill=4, range=100)([0, 50, 200]).tolist()
    [0.0, 3.75, 5.0]
    """

    model: str
    nugget: float = 0.0
    partial_sill: float = 0.0
    range: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", model_name(self.model))
        for name in ("nugget", "partial_sill", "range"):
            value = getattr(self, name)
            if not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
                raise CanopyscaleError(f"The variogram's {name} is {value!r}. Use 0 or more.")
            object.__setattr__(self, name, float(value))
        if self.range == 0 and not self.is_pure_nugget:
            raise CanopyscaleError(f"A {self.model} variogram needs a `range` above 0.")

    @property
    def sill(self) -> float:
        return self.nugget + self.partial_sill

    @property
    def is_pure_nugget(self) -> bool:
        """Whether values are unrelated at every distance, so that kriging has nothing to add."""
        return self.model == "nugget" or self.partial_sill == 0

    @property
    def practical_range(self) -> float:
        """The distance beyond which at most 5% of the spatial correlation is left."""
        return 0.0 if self.is_pure_nugget else self.range * _PRACTICAL_RANGES[self.code]

    @property
    def code(self) -> int:
        """The model as the kernels know it."""
        return NUGGET if self.is_pure_nugget else MODELS.index(self.model)

    def __call__(self, distance: ArrayLike) -> np.ndarray:
        """The semivariance at each distance; 0 at distance 0."""
        lag = np.asarray(distance, dtype=float)
        related = correlation(self.code, lag / (self.range or 1.0))
        return np.where(lag == 0, 0.0, self.sill - self.partial_sill * related)


def model_name(name: str) -> str:
    """A model's name as `MODELS` spells it."""
    lowered = str(name).lower()
    if (model := _GSTAT_NAMES.get(lowered, lowered)) not in MODELS:
        raise CanopyscaleError(f"Unknown variogram model {name!r}. {suggest(model, MODELS)}")
    return model


def correlation(code: int, scaled_distance: np.ndarray) -> np.ndarray:
    """1 - f(u), for an array of any shape."""
    squares = np.square(scaled_distance).ravel()
    to_covariances(squares, code, 1.0, 1.0)
    return squares.reshape(np.shape(scaled_distance))


@kernel
def to_covariances(squares: np.ndarray, code: int, scale: float, partial_sill: float) -> None:
    """Replace squared distances by their `covariance`."""
    for i in range(len(squares)):
        squares[i] = covariance(squares[i], code, scale, partial_sill)


@kernel(inline="always")
def covariance(squares: Lanes, code: int, scale: float, partial_sill: float) -> Lanes:
    """Between two distinct points, from their squared distance. `scale` is 1 / range²."""
    scaled = squares * scale
    if code == SPHERICAL:
        scaled = where(scaled < 1.0, scaled, 1.0)
        return partial_sill * fused(root(scaled), fused(scaled, 0.5, -1.5), 1.0)
    if code == EXPONENTIAL:
        scaled = root(scaled)
    return (0.0 if code == NUGGET else partial_sill) * _decay(scaled)


@kernel(inline="always")
def _decay(u: Lanes) -> Lanes:
    """exp(-u) within 1e-13, as exp(-u / 64) ** 64. Unlike a call of `exp`, this vectorises."""
    u = where(u < 50.0, u, 50.0)
    value = full_like(u, _TAYLOR[0])
    for power in range(1, len(_TAYLOR)):
        value = fused(value, u, _TAYLOR[power])
    for _ in range(6):
        value = value * value
    return value
