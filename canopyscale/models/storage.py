"""Fitted models as files that hold data alone: loading one runs no code from it."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.folder import Folder
from canopyscale.models.kinds import KINDS


def write_arrays(folder: Folder, path: str, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    folder.write_bytes(path, content.getvalue())


def read_arrays(folder: Folder, path: str) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(folder.read_bytes(path)), allow_pickle=False) as archive:
        return dict(archive)


def write_estimator(folder: Folder, estimator: Any) -> None:
    """Store a fitted estimator of one of the `KINDS`."""
    if hasattr(estimator, "to_arrays"):
        write_arrays(folder, "estimator.npz", estimator.to_arrays())
    else:
        import skops.io

        folder.write_bytes("estimator.skops", skops.io.dumps(estimator))


def read_estimator(folder: Folder, kind: str) -> Any:
    estimator_class = KINDS[kind].estimator_class()
    if hasattr(estimator_class, "from_arrays"):
        return estimator_class.from_arrays(read_arrays(folder, "estimator.npz"))
    import skops.io

    estimator = skops.io.loads(folder.read_bytes("estimator.skops"), [KINDS[kind].estimator])
    if not isinstance(estimator, estimator_class):
        raise CanopyscaleError(f"estimator.skops holds no {kind} model")
    return estimator
