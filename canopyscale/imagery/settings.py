"""The `[imagery.NAME]` table of a study file."""

import datetime
from typing import Annotated, Any, Literal

import pyproj
from pydantic import BeforeValidator, Field, field_validator, model_validator

from canopyscale.core.errors import suggest
from canopyscale.core.files import redact
from canopyscale.core.settings import Location, Names, Section, as_list
from canopyscale.imagery.products import FLAGS

Locations = Annotated[tuple[Location, ...], BeforeValidator(as_list), Field(min_length=1)]
Bit = Annotated[int, Field(ge=0, le=15)]


class ImagerySettings(Section):
    """Where one product's scenes are, and how to read them.

    Attributes
    ----------
    source
        Folders, globs, .tar bundles or STAC items files; or one Zarr cube or STAC API.
    start, end
        The first and the last day to use. A STAC API needs both.
    bands
        For plain GeoTIFFs, the names of each file's bands in order. Otherwise, the bands to keep.
    scale, offset, nodata, crs
        For plain GeoTIFFs and Zarr cubes: reflectance is `stored * scale + offset`. Each
        replaces what the files state, except `crs`, which is for files that state none.
    date_format
        How the names of plain GeoTIFFs spell their dates, such as "%d-%m-%Y".
    level
        Which product to take from a source that holds several.
    mask
        The QA flags that remove a pixel, or "none".
    qa_bits
        The bits that remove a pixel in a plain GeoTIFF's band named "qa".
    mask_from
        The imagery whose clear pixels, date by date, replace this one's cloud mask.
    min_coverage
        The share of a coarse cell's source pixels that must be clear.
    nbar
        Adjust Landsat reflectance to a nadir view.
    angles
        Also store the sun and view zenith.
    angles_from
        Level-1 scenes that lend their angle bands to their Level-2 twins.
    collections
        The collections to search in a STAC API.
    token_url
        A service that hands out expiring tokens for a catalogue's files.
    skip_unreadable
        Leave out, and list, scenes that cannot be read, instead of stopping.
    """

    source: Locations
    start: datetime.date | None = None
    end: datetime.date | None = None
    bands: Names | None = None
    scale: Annotated[float, Field(gt=0)] | None = None
    offset: float | None = None
    nodata: float | None = None
    crs: Annotated[str, BeforeValidator(str)] | None = None
    date_format: str | None = None
    level: Literal["l1", "l2", "hls"] | None = None
    mask: Names | None = None
    qa_bits: Annotated[tuple[Bit, ...], BeforeValidator(as_list)] = ()
    mask_from: str | None = None
    min_coverage: Annotated[float, Field(gt=0, le=1)] = 1.0
    nbar: bool = False
    angles: bool = False
    angles_from: Locations | None = None
    collections: Names = ()
    token_url: Location | None = None
    skip_unreadable: bool = False

    @field_validator("start", "end", mode="before")
    @classmethod
    def _whole_days(cls, given: Any, info: Any) -> Any:
        if str(given).isdigit() and len(str(given)) == 4:
            return f"{given}-01-01" if info.field_name == "start" else f"{given}-12-31"
        return given if given is None else str(given)[:10]

    @field_validator("level", mode="before")
    @classmethod
    def _spell_level(cls, given: Any) -> Any:
        return given and {"1": "l1", "2": "l2"}.get(str(given), str(given).lower())

    @field_validator("crs")
    @classmethod
    def _known_crs(cls, given: str | None) -> str | None:
        try:
            return given and pyproj.CRS(given).to_string()
        except pyproj.exceptions.CRSError:
            raise ValueError(f'{given!r} is no CRS. Give one such as "EPSG:32719".') from None

    @field_validator("mask")
    @classmethod
    def _known_flags(cls, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if given is None:
            return None
        names = [name.lower().replace(" ", "_").replace("-", "_") for name in given]
        flags = {"dilated_cloud" if name == "adjacent" else name for name in names}
        if flags <= {"none"}:
            return ("none",)
        for flag in sorted(flags.difference(FLAGS)):
            raise ValueError(f"unknown flag {flag!r}. {suggest(flag, FLAGS)}")
        return tuple(sorted(flags))

    @model_validator(mode="after")
    def _start_before_end(self) -> "ImagerySettings":
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start ({self.start}) is after end ({self.end}). Swap them.")
        return self

    @property
    def label(self) -> str:
        """The source, for messages."""
        others = f" and {len(self.source) - 1} more" if self.source[1:] else ""
        return redact(self.source[0]) + others

    def includes(self, date: datetime.date) -> bool:
        return (self.start or date) <= date <= (self.end or date)
