"""Variogram models, with gstat's parameters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from canopyscale.core.errors import CanopyscaleError, suggest
from canopyscale.core.jit import kernel

MODELS = ("spherical", "exponential", "gaussian", "nugget")
SPHERICAL, EXPONENTIAL, GAUSSIAN, NUGGET = range(4)

_GSTAT_NAMES = {model[:3]: model for model in MODELS}
# Where each model reaches its sill, or 95% of it, in units of `range`.
_PRACTICAL_RANGES = (1.0, float(np.log(20)), float(np.sqrt(np.log(20))), 0.0)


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


@kernel(fastmath={"contract"})
def to_covariances(squares: np.ndarray, code: int, range_: float, partial_sill: float) -> None:
    """Replace squared distances by the covariance of two distinct points that far apart."""
    scale = 1.0 / (range_ * range_)
    if code == SPHERICAL:
        for i in range(len(squares)):
            square = min(squares[i] * scale, 1.0)
            squares[i] = partial_sill * (1.0 - np.sqrt(square) * (1.5 - 0.5 * square))
    elif code == EXPONENTIAL:
        for i in range(len(squares)):
            squares[i] = partial_sill * _decay(np.sqrt(squares[i] * scale))
    elif code == GAUSSIAN:
        for i in range(len(squares)):
            squares[i] = partial_sill * _decay(squares[i] * scale)
    else:
        for i in range(len(squares)):
            squares[i] = 0.0


@kernel(inline="always")
def _decay(u: float) -> float:
    """exp(-u) within 1e-13, as exp(-u / 256) ** 256. Unlike a call of `exp`, this vectorises."""
    t = min(u, 50.0) * (-1 / 256)
    value = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    for _ in range(8):
        value *= value
    return value
