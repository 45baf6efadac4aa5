"""The calibration in a Level-1 scene's metadata (MTL) file, in any of its three formats."""

import json
import re
from dataclasses import dataclass
from xml.etree import ElementTree

from canopyscale.imagery.scenes import UnreadableScene

Groups = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Calibration:
    """Reflectance is `(stored * scale + offset) / cos(sun zenith)`; the zenith is in degrees."""

    scales: list[tuple[float, float]]
    sun_zenith: float


def read_calibration(content: bytes, band_numbers: list[str], name: str) -> Calibration:
    """The scale and offset of each band, and the sun zenith at the scene's centre."""
    try:
        groups = _groups(content.decode("utf-8-sig").strip())
        factors = groups["LEVEL1_RADIOMETRIC_RESCALING"]
        scales = [
            (
                float(factors[f"REFLECTANCE_MULT_BAND_{n}"]),
                float(factors[f"REFLECTANCE_ADD_BAND_{n}"]),
            )
            for n in band_numbers
        ]
        elevation = float(groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"])
    except (KeyError, ValueError, TypeError, ElementTree.ParseError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UnreadableScene(f"Cannot read {name}: {reason}. Download it again.") from error
    if elevation <= 0:
        raise UnreadableScene(f"{name} describes a night scene, which has no reflectance.")
    return Calibration(scales, 90 - elevation)


def _groups(text: str) -> Groups:
    """Keys by group, since one key can occur in several groups with different values."""
    if text.startswith("{"):
        return json.loads(text)["LANDSAT_METADATA_FILE"]
    if text.startswith("<"):
        root = ElementTree.fromstring(text)
        return {group.tag: {key.tag: key.text or "" for key in group} for group in root}
    groups: Groups = {}
    group: dict[str, str] = {}
    for key, value in re.findall(r'(\w+) *= *"?([^"\r\n]*)', text):
        if key == "GROUP":
            group = groups.setdefault(value.strip(), {})
        else:
            group[key] = value
    return groups
