"""Plain GeoTIFFs as scenes: one file per date, or one per date and band."""

import datetime
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from odc.geo.geobox import GeoBox

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import BANDS
from canopyscale.imagery.access import Contents, open_contents
from canopyscale.imagery.dates import Period, periods_in
from canopyscale.imagery.painting import file_grid
from canopyscale.imagery.products import HLS, LANDSAT, PLAIN, role_named
from canopyscale.imagery.scenes import Asset, Scene
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.imagery.skipping import Skipper

_UNDATED = Period(datetime.date(1970, 1, 1), 0)
_WORDS = re.compile(
    r"(?<![a-z])(?:qa_pixel|swir[-_]?\d\d?|nir(?:08)?|blue|green|red|fmask|qa"
    r"|(?:sr_)?b(?:and)?_?(?P<number>\d\d?)a?(?!\d))(?![a-z])"
)
# Band codes mean different things on different sensors: each table is known by a telling code.
_CODES = {
    "B8A": HLS["S30"].suffixes,
    "B08": {**HLS["S30"].suffixes, "nir": "B08"},
    "B06": HLS["L30"].suffixes,
    "SR_B6": LANDSAT["LC08", 2].suffixes,
    "SR_B7": LANDSAT["LT05", 2].suffixes,
}


@dataclass(frozen=True)
class _Header:
    asset: Asset
    descriptions: tuple[str | None, ...]
    grid: GeoBox | CanopyscaleError  # a stray file's lack of a CRS is no error


def plain_scenes(
    assets: Sequence[Asset], settings: ImagerySettings, skipper: Skipper
) -> list[Scene]:
    """Scenes from the files' names and headers.

    Strays are ignored: single-band files that name no band, and undated files that do not fit.
    """
    periods = dict(
        zip(assets, periods_in([str(a) for a in assets], settings.date_format), strict=True)
    )
    wanted = [asset for asset, p in periods.items() if p is None or settings.includes(p.start)]
    headers = skipper.map(lambda asset: _read_header(asset, settings.crs), wanted)
    numbered = _numbered_bands(headers, settings.bands)
    layers = {}
    for header in headers:
        try:
            layers[header] = _layers(header, settings.bands, numbered)
        except CanopyscaleError:
            if periods[header.asset] or not any(periods.values()):
                raise
    if headers and not any(role in BANDS for roles in layers.values() for role in roles):
        raise _unnamed_bands(headers[0], settings.bands)

    scenes: dict[tuple[Period, str], Scene] = {}
    for header in filter(layers.get, headers):
        period, name = periods[header.asset] or _UNDATED, _scene_name(header)
        folder = str(header.asset).rpartition("/")[0] if len(layers[header]) > 1 else ""
        scene = Scene(name or str(period.start), period.start, PLAIN, {}, days=period.days)
        scene = scenes.setdefault((period, f"{folder}/{name}"), scene)
        for role in scene.assets.keys() & layers[header].keys():
            raise CanopyscaleError(
                f"{scene.assets[role]} and {header.asset} both hold {role} for one date. Narrow "
                "`source` to one of them, or rename them."
            )
        scene.assets = {**scene.assets, **layers[header]}
        if isinstance(header.grid, CanopyscaleError):
            raise header.grid
        if any(role in BANDS for role in layers[header]):
            scene.place(header.grid)
    found = _attach_loose_qa(list(scenes.values()))
    _require_distinct_dates(found)
    return found


def _read_header(asset: Asset, crs: str | None) -> _Header:
    with open_contents(Contents(asset)) as raster:
        try:
            return _Header(asset, raster.descriptions, file_grid(raster, crs, str(asset)))
        except CanopyscaleError as error:
            return _Header(asset, raster.descriptions, error)


def _band_word(header: _Header) -> re.Match[str] | None:
    """Where the name of a single-band file says which band it is."""
    words = list(_WORDS.finditer(header.asset.name.lower()))
    return words[-1] if words and len(header.descriptions) == 1 else None


def _numbered_bands(headers: list[_Header], bands: tuple[str, ...] | None) -> dict[str, str]:
    """Numbers such as B4 differ between sensors, so `bands` names them, in ascending order."""
    words = filter(None, map(_band_word, headers))
    codes = sorted({(int(word["number"]), word[0]) for word in words if word["number"]})
    names = [name for name in bands or () if role_named(name) not in PLAIN.flags]
    return (
        dict(zip((code for _, code in codes), names, strict=True))
        if len(codes) == len(names)
        else {}
    )


def _layers(
    header: _Header, bands: tuple[str, ...] | None, numbered: dict[str, str]
) -> dict[str, Asset]:
    """The role of each band of a file that has one."""
    described = _described_roles(header.descriptions)
    named = [role_named(name) for name in bands or ()]
    if word := _band_word(header):
        roles = [role_named(numbered.get(word[0], word[0])) or described[0]]
    elif len(described) == 1:
        roles = [described[0] or (named[0] if len(named) == 1 else None)]
    elif bands is None or (any(described) and set(named) <= set(described) - {None}):
        roles = described
    elif len(named) == len(described):
        roles = named
    elif len(named) < len(described) and set(described[len(named) :]) <= set(PLAIN.flags):
        roles = named + described[len(named) :]
    else:
        raise _unnamed_bands(header, bands)
    if len(roles) > 1 and not any(role in BANDS for role in roles):
        raise _unnamed_bands(header, bands)
    if repeated := [role for role in roles if role and roles.count(role) > 1]:
        raise CanopyscaleError(
            f"{header.asset} would have two bands named {repeated[0]}. Check `bands`."
        )
    return {role: header.asset._replace(band=band) for band, role in enumerate(roles, 1) if role}


def _described_roles(descriptions: tuple[str | None, ...]) -> list[str | None]:
    codes = [(description or "").upper() for description in descriptions]
    table = next((table for code, table in _CODES.items() if code in codes), {})
    by_code = {table[band]: band for band in BANDS if band in table}
    return [role_named(code) or by_code.get(code) for code in codes]


def _unnamed_bands(header: _Header, bands: tuple[str, ...] | None) -> CanopyscaleError:
    problem = f"but `bands` is {list(bands)}" if bands else "and does not say which they are"
    return CanopyscaleError(
        f"{header.asset} has {len(header.descriptions)} band(s), {problem}. Name each in order "
        f"with `bands`, from {', '.join(BANDS)}, fmask and qa_pixel (other names are left out), "
        "and set `scale` unless the values are 0-1. Single-band files need the band in their names."
    )


def _scene_name(header: _Header) -> str:
    """The file's name without its ending, and without its band if it holds just one."""
    stem = header.asset.name.rpartition(".")[0]
    if word := _band_word(header):
        stem = stem[: word.start()].rstrip("-_. ") + stem[word.end() :]
    return stem.strip("-_. ")


def _attach_loose_qa(scenes: list[Scene]) -> list[Scene]:
    """Give a QA file that is not named like a scene's bands to the scene of its date."""
    by_date = defaultdict(list)
    for scene in scenes:
        if scene.grid is not None:
            by_date[scene.date].append(scene)
    for qa in scenes:
        if qa.grid is None:
            namesakes = [scene for scene in by_date[qa.date] if scene.name == qa.name]
            for scene in namesakes or by_date[qa.date]:
                scene.assets = {**qa.assets, **scene.assets}
    return [scene for day in by_date.values() for scene in day]


def _require_distinct_dates(scenes: list[Scene]) -> None:
    """Scenes of one day are merged, but two composites of one year would lose one of them."""
    undated = [scene for scene in scenes if not scene.days]
    seen: dict[object, Scene] = {}
    for scene in scenes:
        other = seen.setdefault((scene.date, scene.grid), scene)
        if undated and (scene.days or other is not scene):
            raise CanopyscaleError(
                f"The name of {next(iter(undated[0].assets.values()))} holds no date or year. "
                "Add one, as in 2016-07-31, set `date_format`, or narrow `source` to leave it out."
            )
        if other is not scene and scene.days > 1:
            raise CanopyscaleError(
                f"{other.name} and {scene.name} have the same date, {scene.date}, as far as their "
                "names tell. Put full dates in the names, or set `date_format`."
            )
