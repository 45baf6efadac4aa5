"""The finished predictor: a fit, with its intervals and its area of applicability."""

import zipfile
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree

from canopyscale.core.errors import CanopyscaleError, require_known_format
from canopyscale.core.files import redact
from canopyscale.core.folder import Folder
from canopyscale.core.frame import Frame
from canopyscale.core.version import FORMAT_VERSION, __version__
from canopyscale.models.residual_kriging import ResidualKriging
from canopyscale.models.storage import read_arrays, read_estimator, write_arrays, write_estimator
from canopyscale.spatial.variogram import Variogram
from canopyscale.validation.applicability import Applicability
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.fitting import Fit
from canopyscale.validation.intervals import Intervals
from canopyscale.validation.zonal_error import ErrorModel

_FAR_AWAY = 1e9
_PARTS = {"applicability": Applicability, "intervals": Intervals, "error_model": ErrorModel}


@dataclass(frozen=True)
class Predictor:
    """All that is needed to map a target, stored as JSON and plain arrays.

    Attributes
    ----------
    features, definition
        The names of the columns that it takes, and how they are defined ({} without imagery).
    frame, positions
        The training samples' coordinates; None if they had none.
    reach
        The furthest that validation predicted from a training sample, in metres.
    intervals, error_model
        For pixels and for zones; None when they could not be calibrated.
    eigenvectors
        Turns positions into further features, if any were used.
    """

    candidate: Candidate
    target: str
    features: tuple[str, ...]
    definition: dict[str, Any]
    fit: Fit
    frame: Frame | None
    positions: np.ndarray | None
    reach: float
    applicability: Applicability
    intervals: Intervals | None = None
    error_model: ErrorModel | None = None
    eigenvectors: Any = None

    @property
    def imagery(self) -> str:
        return self.candidate.imagery

    @property
    def floor(self) -> float:
        """The least possible value: about 0, or minus infinity for a signed target."""
        return self.fit.floor

    @property
    def band_names(self) -> tuple[str, ...]:
        return ("prediction", *(("lower", "upper") if self.intervals else ()), "applicable")

    def predict_bands(
        self, features: np.ndarray, positions: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """A float32 array for each of `band_names`. A row's result does not depend on other rows.

        `features` is (rows, features) without gaps, and `positions` are in `frame`. "applicable"
        is 1, or 0 where the features are unlike the samples' or the place is beyond `reach`.
        """
        if not len(features):
            return dict.fromkeys(self.band_names, np.empty(0, np.float32))
        if positions is not None and not np.isfinite(positions).all():
            # A projection has no coordinates for the other side of the Earth.
            positions = np.where(np.isfinite(positions), positions, _FAR_AWAY)
        if self.eigenvectors:
            added = self.eigenvectors.transform(positions).astype(np.float32)
            features = np.vstack([features.T, added.T]).T
        distances = self._distances(positions, len(features))
        # Validation vouches for kriging up to its reach. Further out, ordinary kriging would
        # spread the outermost residuals over the whole map, so it fades.
        trust = np.clip(2 - distances / self._kriging_reach, 0, 1)
        predicted = self.fit.predict(features, positions, trust)[self.candidate.kriging]
        bands = {"prediction": predicted}
        if self.intervals:
            half_width = self.intervals.half_width(predicted, distances, features)
            bands["lower"] = np.maximum(predicted - half_width, self.floor)
            bands["upper"] = predicted + half_width
        near = distances <= self.reach
        bands["applicable"] = np.zeros(len(features))
        bands["applicable"][near] = self.applicability.includes(features, near)
        return {name: values.astype(np.float32) for name, values in bands.items()}

    def save(self, folder: Folder) -> None:
        write_estimator(folder, self.fit.estimator)
        kriging = self.fit.krigings.get(self.candidate.kriging)
        parts = {name: asdict(part) for name in _PARTS if (part := getattr(self, name))}
        if self.positions is not None:
            residuals = {"residuals": kriging.residuals} if kriging else {}
            parts["samples"] = {"positions": self.positions, **residuals}
        if self.eigenvectors:
            parts["eigenvectors"] = self.eigenvectors.to_arrays()
        for name, arrays in parts.items():
            write_arrays(folder, f"{name}.npz", arrays)
        folder.write_json(
            "model.json",
            {
                "format": FORMAT_VERSION,
                "canopyscale": __version__,
                **self.candidate._asdict(),
                "target": self.target,
                "features": self.features,
                "definition": self.definition,
                "frame": self.frame and asdict(self.frame),
                "floor": self.floor if np.isfinite(self.floor) else None,
                "reach": self.reach,
                "variogram": kriging and asdict(kriging.variogram),
                "parts": list(parts),
            },
        )

    @classmethod
    def load(cls, url: Any) -> Self:
        """From a folder such as `out/models/height`. No code in its files is run."""
        folder = Folder(str(url))
        if not folder.exists("model.json"):
            raise CanopyscaleError(
                f"{redact(folder.root)} holds no model.json. Give the folder of one saved model, "
                "such as out/models/height."
            )
        try:
            return cls._read(folder)
        except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise CanopyscaleError(
                f"Cannot load the model in {redact(folder.root)}: {error}"
            ) from error

    @classmethod
    def _read(cls, folder: Folder) -> Self:
        about = folder.read_json("model.json")
        require_known_format(about["format"], folder.url("model.json"))
        candidate = Candidate(*(about[name] for name in Candidate._fields))
        stored = {
            name: read_arrays(folder, f"{name}.npz")
            for name in (*_PARTS, "samples", "eigenvectors")
            if name in about["parts"]
        }
        parts = {
            name: kind(*(stored[name][field.name][()] for field in fields(kind)))
            for name, kind in _PARTS.items()
            if name in stored
        }
        if "eigenvectors" in stored:
            from canopyscale.spatial.eigenvectors import MoranEigenvectors

            parts["eigenvectors"] = MoranEigenvectors.from_arrays(stored["eigenvectors"])
        samples, krigings = stored.get("samples", {}), {}
        if about["variogram"]:
            krigings[candidate.kriging] = ResidualKriging(
                candidate.kriging, **samples, variogram=Variogram(**about["variogram"])
            )
        floor = -np.inf if about["floor"] is None else about["floor"]
        return cls(
            candidate,
            about["target"],
            tuple(about["features"]),
            about["definition"],
            Fit(read_estimator(folder, candidate.model), floor, krigings),
            about["frame"] and Frame(**about["frame"]),
            samples.get("positions"),
            about["reach"],
            **parts,
        )

    @cached_property
    def _kriging_reach(self) -> float:
        ranges = [each.variogram.practical_range for each in self.fit.krigings.values()]
        return max(self.reach, *ranges, 1e-9)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.positions)

    def _distances(self, positions: np.ndarray | None, rows: int) -> np.ndarray:
        """To the nearest sample; infinite where they are too long to matter."""
        if self.positions is None:
            return np.zeros(rows)
        return self._tree.query(positions, distance_upper_bound=2 * self._kriging_reach)[0]
