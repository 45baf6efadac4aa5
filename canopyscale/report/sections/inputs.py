"""What went into the study, and what was left out."""

from collections.abc import Iterator

import pandas as pd

from canopyscale.report.blocks import Block, Chart, Column, Definitions, Heading, Notes, Table
from canopyscale.report.facts import Facts, Period, Reference
from canopyscale.report.results import Results
from canopyscale.report.wording import counted, listed, percent

_MOST_SKIPPED, _MOST_NOTES = 200, 30
_LEVELS = {"toa": "top of atmosphere", "nbar": "nadir-adjusted surface", "unknown": "not stated"}
_DAYS_IN_A_YEAR = 365.25


def subtitle(facts: Facts) -> str:
    parts = []
    if facts.imagery:
        parts.append(counted(sum(each.scenes for each in facts.imagery), "scene"))
    if period := _imagery_period(facts):
        parts.append(" to ".join(dict.fromkeys(str(day.year) for day in period)))
    if facts.area:
        parts.append(f"{facts.area.cell_size:.4g} m cells")
    if facts.reference:
        parts.append(f"{counted(facts.reference.samples, 'sample')} ({facts.reference.kind})")
    return " · ".join(parts)


def cautions(facts: Facts) -> list[str]:
    """What a reader of the summary alone should know about the inputs."""
    notes = []
    if skipped := sum(len(each.skipped) for each in facts.imagery):
        notes.append(f"{counted(skipped, 'unreadable scene')} had to be skipped; see Inputs.")
    imagery, reference = _imagery_period(facts), facts.reference and facts.reference.period
    if imagery and reference:
        before, after = imagery[0] - reference[1], reference[0] - imagery[1]
        if (years := max(before, after).days / _DAYS_IN_A_YEAR) >= 1:
            side = "before" if before > after else "after"
            notes.append(
                f"The reference dates from {years:.1f} years {side} the imagery. Growth and "
                "clearing in between count as error."
            )
    return notes


def blocks(results: Results) -> Iterator[Block]:
    facts = results.facts
    if facts.imagery:
        yield _imagery(facts)
    if any(len(each.days) > 1 for each in facts.imagery):
        caption = "Each stroke is a day with a scene."
        yield Chart("timeline_figure", (), "When the data were taken", caption, "report/facts.json")
    yield Definitions(dict(_particulars(facts)))
    if reference := facts.reference:
        yield Heading("Reference")
        yield Definitions(dict(_of_reference(reference, results)))
        if any(reference.dropped.values()):
            yield _dropped(reference)
        yield Notes(reference.notes[:_MOST_NOTES])


def _imagery(facts: Facts) -> Table:
    imagery = facts.imagery
    columns = [
        Column.of_text("Name", [each.name for each in imagery]),
        Column.of_text("Product", [each.product for each in imagery]),
        Column.of_text("Reflectance", [_LEVELS.get(each.level, each.level) for each in imagery]),
        Column.of_text("Period", [_period(each.period) for each in imagery]),
        Column("Scenes", [f"{each.scenes:,}" for each in imagery]),
        Column("Skipped", [f"{len(each.skipped):,}" for each in imagery]),
        Column("Features", [f"{len(each.features):,}" for each in imagery]),
    ]
    return Table("The imagery", columns)


def _particulars(facts: Facts) -> Iterator[tuple[str, str]]:
    if area := facts.area:
        west, south, east, north = area.bounds
        longitudes, latitudes = _degrees(west, east, "WE"), _degrees(south, north, "SN")
        yield "Area", f"{longitudes}, {latitudes}"
        yield counted(len(area.tiles), "tile"), listed(area.tiles, 30)
    if features := dict.fromkeys(name for each in facts.imagery for name in each.features):
        yield "Features", listed([*features], 30)
    for each in facts.imagery:
        if each.skipped:
            yield f"Skipped in {each.name}", listed(each.skipped, _MOST_SKIPPED)
    yield "Seed", str(facts.seed)


def _of_reference(reference: Reference, results: Results) -> Iterator[tuple[str, str]]:
    facts = results.facts
    yield f"{counted(len(reference.files), 'file')} ({reference.kind})", listed(reference.files)
    yield "Dates of the reference", _period(reference.period)
    if facts.imagery:
        yield "Dates of the imagery", _period(_imagery_period(facts))
    yield "Samples", f"{reference.samples:,}"
    for name in reference.targets[:_MOST_NOTES]:
        used, available = (results.target(name).summary[key] for key in ("n", "available"))
        if used < reference.samples:
            thinned = f", thinned evenly from {available:,}" if used < available else ""
            yield f"Used for {name}", f"{used:,}{thinned}"


def _dropped(reference: Reference) -> Table:
    dropped = {f"left out: {reason}": n for reason, n in reference.dropped.items() if n}
    counts = pd.Series({"kept": reference.samples, **dropped})
    columns = [
        Column.of_text("Outcome", counts.index),
        Column.of_numbers("Count", counts, 0),
        Column("Share", [percent(count / counts.sum(), 1) for count in counts]),
    ]
    return Table("What became of the reference", columns)


def _imagery_period(facts: Facts) -> Period | None:
    days = [day for each in facts.imagery for day in each.period or ()]
    return (min(days), max(days)) if days else None


def _period(period: Period | None) -> str:
    return " to ".join(dict.fromkeys(map(str, period))) if period else "not known"


def _degrees(least: float, greatest: float, sides: str) -> str:
    return " to ".join(f"{abs(end):.3f}°{sides[end >= 0]}" for end in (least, greatest))
