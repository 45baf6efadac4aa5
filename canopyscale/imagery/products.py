"""The products that can be read: their bands, scales and QA bits, as tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from canopyscale.core.grid import BANDS

DEFAULT_FLAGS = ("fill", "cloud", "dilated_cloud", "cirrus", "shadow", "snow", "saturation")
FLAGS = (*DEFAULT_FLAGS, "water", "high_aerosol", "terrain_occlusion")

ANGLES = ("sun_zenith", "sun_azimuth", "view_zenith", "view_azimuth")
ANGLE_LAYERS = ("sun_zenith", "view_zenith")

# How cubes store their layers.
FILL = -9999
REFLECTANCE_STEP = 1e-4
ANGLE_STEP = 0.01

# A flag is raised in a QA band where every bit of any one of its patterns is set.
Flags = Mapping[str, tuple[int, ...]]


def bits(*positions: int) -> tuple[int, ...]:
    return tuple(1 << position for position in positions)


_FMASK: Flags = {
    "fill": (0b1111_1111,),
    "cloud": bits(1),
    "dilated_cloud": bits(2),
    "shadow": bits(3),
    "snow": bits(4),
    "water": bits(5),
    "high_aerosol": (0b1100_0000,),
}
_QA_PIXEL: Flags = {
    "fill": bits(0),
    "dilated_cloud": bits(1),
    "cirrus": bits(2),
    "cloud": bits(3),
    "shadow": bits(4),
    "snow": bits(5),
    "water": bits(7),
}
_OLI_RADSAT: Flags = {"saturation": bits(1, 2, 3, 4, 5, 6), "terrain_occlusion": bits(11)}
_TM_RADSAT: Flags = {"saturation": bits(0, 1, 2, 3, 4, 6), "fill": bits(9)}


@dataclass(frozen=True)
class Product:
    """One kind of scene.

    Attributes
    ----------
    family
        The value of the `level` setting that picks it. One source yields one family.
    level
        What its reflectance is: "toa", "surface", "nbar" or "unknown".
    suffixes
        For each role (a band, a QA band or an angle), how its file's name ends.
    flags
        For each QA band, its flags. The first QA band is the one that a mask needs.
    scale, offset, nodata
        None where each scene states its own.
    """

    label: str
    family: str
    level: str
    suffixes: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, Flags] = field(default_factory=dict)
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None


_ANGLE_SUFFIXES = dict(zip(ANGLES, ("SZA", "SAA", "VZA", "VAA"), strict=True))


def _hls(*bands: str) -> Product:
    suffixes = dict(zip(BANDS, bands, strict=True)) | {"fmask": "Fmask"} | _ANGLE_SUFFIXES
    return Product("HLS v2.0", "hls", "nbar", suffixes, {"fmask": _FMASK}, 1e-4, 0.0, -9999)


def _landsat(level: int, numbers: tuple[int, ...], saturation: Flags) -> Product:
    prefix = "SR_B" if level == 2 else "B"
    suffixes = {band: f"{prefix}{number}" for band, number in zip(BANDS, numbers, strict=True)}
    product = Product(
        f"Landsat Collection 2 Level-{level}",
        f"l{level}",
        "toa",
        suffixes | {"qa_pixel": "QA_PIXEL", "qa_radsat": "QA_RADSAT"} | _ANGLE_SUFFIXES,
        {"qa_pixel": _QA_PIXEL, "qa_radsat": saturation},
        nodata=0,
    )
    return replace(product, level="surface", scale=2.75e-5, offset=-0.2) if level == 2 else product


HLS = {
    "L30": _hls("B02", "B03", "B04", "B05", "B06", "B07"),
    "S30": _hls("B02", "B03", "B04", "B8A", "B11", "B12"),
}

_OLI, _TM = ((2, 3, 4, 5, 6, 7), _OLI_RADSAT), ((1, 2, 3, 4, 5, 7), _TM_RADSAT)
_SENSORS = {
    **dict.fromkeys(("LT04", "LT05", "LE07"), _TM),
    **dict.fromkeys(("LC08", "LO08", "LC09", "LO09"), _OLI),
}
LANDSAT = {
    (sensor, level): _landsat(level, *table)
    for sensor, table in _SENSORS.items()
    for level in (1, 2)
}

PLAIN = Product(
    "plain GeoTIFF", "plain", "unknown", flags={"fmask": _FMASK, "qa_pixel": _QA_PIXEL, "qa": {}}
)
CUBE = replace(PLAIN, label="Zarr cube", family="cube")

# Other names that users' files give to the bands, in lower case and without punctuation.
_SYNONYMS = {
    **{name.replace("_", ""): name for name in (*BANDS, *PLAIN.flags, *ANGLE_LAYERS)},
    **dict.fromkeys(("nir08", "nirnarrow", "nearinfrared"), "nir"),
    "swir16": "swir1",
    "swir22": "swir2",
}


def role_named(name: str | None) -> str | None:
    """The band, QA band or angle layer that a user's name for it means, if any."""
    return _SYNONYMS.get("".join(filter(str.isalnum, name or "")).lower())
