"""Recognising HLS granules and Landsat scenes by the names of their files."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.grid import BANDS
from canopyscale.core.mgrs import tile_id
from canopyscale.imagery.dates import day_of_year
from canopyscale.imagery.products import HLS, LANDSAT
from canopyscale.imagery.scenes import Asset, Scene

_HLS_ID = r"HLS\.(?P<kind>[LS]30)\.T(?P<tile>\w{5})\.(?P<day>\d{7})(?:T\d{6})?\.V(?P<v>\d\.\d)"
_LANDSAT_ID = (
    r"(?P<sensor>L[A-Z]0\d)_L(?P<level>[12])[A-Z]{2}_\d{6}_(?P<day>\d{8})_\d{8}_(?P<v>\d\d)_\w\w"
)
_PRE_COLLECTION_ID = r"L[CEMOT]\d{7}(?P<day>\d{7})[A-Z]{3}\d\d"
_LAYER = r"(?:SR_|ST_)?B\d[\dA]?|FMASK|QA_PIXEL|QA_RADSAT|[SV][ZA]A"
_ENDING = rf"[._](?:(?P<layer>{_LAYER})(?:\.SUBSET)?\.TIFF?|MTL\.(?:TXT|JSON|XML))$"
_FILE_NAMES = [
    re.compile(f"(?P<id>{scene_id}){_ENDING}")
    for scene_id in (_HLS_ID, _LANDSAT_ID, _PRE_COLLECTION_ID)
]


class Unsupported(NamedTuple):
    """A scene of a product or version that cannot be read."""

    name: str
    reason: str
    date: datetime.date | None = None


def named_scenes(assets: Iterable[Asset]) -> tuple[list[Scene], list[Unsupported]]:
    """Group files into scenes by their names. Other files are ignored."""
    layers: dict[str, dict[str, Asset]] = defaultdict(dict)
    matches = {}
    # A scene that is both bundled and unpacked is read from the unpacked files, which come last.
    for asset in sorted(assets, key=lambda asset: asset.member is None):
        if match := _match(asset.name.upper()):
            matches[match["id"]] = match
            layers[match["id"]][match["layer"] or "MTL"] = asset
    scenes, unsupported = [], []
    for key, match in matches.items():
        parts, name, date = match.groupdict(), key.replace(".V", ".v"), None
        try:
            date = _date(parts["day"])
            scenes.append(_scene(name, date, parts, layers[key]))
        except ValueError as error:
            unsupported.append(Unsupported(name, str(error), date))
    return scenes, unsupported


def scene_of_id(item_id: str) -> tuple[list[Scene], list[Unsupported]]:
    """The scene, so far without files, that a catalogue's id names."""
    # Some catalogues add "_SR" to a product id, and others leave out its processing date.
    name = re.sub(r"(_\d{6})(_\d{8})(_02_)", r"\1\2\2\3", item_id.removesuffix("_SR"))
    scenes, unsupported = named_scenes([Asset(f"{name}_MTL.txt")])
    return [replace(scene, assets={}) for scene in scenes], unsupported


def _date(digits: str) -> datetime.date:
    if len(digits) == 7:
        return day_of_year(int(digits[:4]), int(digits[4:]))
    return datetime.date.fromisoformat(digits)


def _match(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(name) for pattern in _FILE_NAMES)), None)


def _scene(
    name: str, date: datetime.date, parts: dict[str, str], layers: dict[str, Asset]
) -> Scene:
    tile = None
    if "v" not in parts:
        raise CanopyscaleError(
            "It is a pre-Collection scene, not Collection 2. Download it from Collection 2."
        )
    if "kind" in parts:
        if parts["v"] != "2.0":
            raise CanopyscaleError(f"HLS v{parts['v']} is not supported. Download HLS v2.0.")
        product, tile = HLS[parts["kind"]], tile_id(parts["tile"])
    else:
        if parts["v"] != "02":
            raise CanopyscaleError(f"It is Collection {int(parts['v'])}. Download Collection 2.")
        if (parts["sensor"], int(parts["level"])) not in LANDSAT:
            raise CanopyscaleError("Only TM, ETM+ and OLI have the six bands. Leave it out.")
        product = LANDSAT[parts["sensor"], int(parts["level"])]
    by_role = {role: layers.pop(suffix.upper(), None) for role, suffix in product.suffixes.items()}
    by_role["metadata"] = layers.pop("MTL", None)
    if layers and not any(map(by_role.get, BANDS)):  # kept to explain what is wrong
        by_role["unused"] = next(iter(layers.values()))
    assets = {role: asset for role, asset in by_role.items() if asset}
    return Scene(name, date, product, assets, tile)


def acquisition(scene: Scene) -> str:
    """What a scene shares with its reprocessed versions, and with its twin at another level."""
    if scene.tile:
        return scene.name
    sensor, _, path_and_row, day, *_ = scene.name.split("_")
    return f"{sensor}_{path_and_row}_{day}"


def latest_versions(scenes: Iterable[Scene], needed: Iterable[str]) -> list[Scene]:
    """Each acquisition once: the most complete copy, and of those the last processed."""
    roles = set(needed)

    def merit(scene: Scene) -> tuple[int, list[str]]:
        return len(roles.intersection(scene.assets)), scene.name.split("_")[4:]

    return list({acquisition(scene): scene for scene in sorted(scenes, key=merit)}.values())


def join_passes_over_midnight(scenes: list[Scene]) -> None:
    """Date the rows of one Landsat pass alike, though midnight UTC fell between them."""

    def path(scene: Scene) -> tuple[str, str]:
        return scene.name[:4], scene.name[10:13]

    rows = {(path(scene), scene.date, int(scene.name[13:16])) for scene in scenes}
    for scene in scenes:
        eve, row = scene.date - datetime.timedelta(1), int(scene.name[13:16])
        if (path(scene), eve, row) not in rows and any(
            (path(scene), eve, row - back) in rows for back in range(1, 20)
        ):
            scene.date = eve
