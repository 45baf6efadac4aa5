"""What a run returns: its scores, and where the outputs are."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from canopyscale.core.files import redact
from canopyscale.core.folder import safe_name
from canopyscale.study.plan import Plan


@dataclass(frozen=True)
class Result:
    """The outcome of `Study.run`. What belongs to a stage that did not run is empty.

    Attributes
    ----------
    scores
        As in scores.csv.
    maps
        The selected model's GeoTIFFs, one for each tile, by target.
    notes
        The accuracy to quote, what was left out, and what to be careful of.
    computed
        How many units each stage had to do; empty when everything was up to date.
    """

    output: str
    scores: pd.DataFrame
    maps: dict[str, list[str]]
    report: str | None
    notes: list[str]
    computed: dict[str, int]

    def __repr__(self) -> str:
        table = "" if self.scores.empty else self._shown_scores().to_string(index=False, na_rep="")
        return "\n\n".join(filter(None, [table, "\n".join(self.notes), self._locations()]))

    def _repr_html_(self) -> str:
        table = "" if self.scores.empty else self._shown_scores().to_html(index=False, na_rep="")
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"{table}{notes}<pre>{html.escape(self._locations())}</pre>"

    def _shown_scores(self) -> pd.DataFrame:
        """Each model with its best kriging, and the random split's RMSE beside the chosen one's."""
        candidate = ["target", "imagery", "model", "kriging"]
        rows = self.scores.drop_duplicates(candidate)
        random = self.scores[self.scores["split"] == "random"].set_index(candidate)["rmse"]
        rows = rows.join(random.rename("random_rmse"), candidate)
        ranked = rows.sort_values(["selected", "rmse"], ascending=[False, True])
        rows = ranked.drop_duplicates(candidate[:3]).sort_index().round(3)
        columns = [*candidate, "split", "rmse", "me", "r2", "coverage", "random_rmse"]
        marks = rows["selected"].map({True: "mapped", False: ""})
        return rows[columns].dropna(axis=1, how="all").assign(**{"": marks})

    def _locations(self) -> str:
        lines = [
            f"Output  {self.output}" + " (every score is in scores.csv)" * (not self.scores.empty)
        ]
        for tiles in self.maps.values():
            more = f" and {len(tiles) - 1} more tiles" if len(tiles) > 1 else ""
            lines.append(f"Map     {tiles[0]}{more}")
        return redact("\n".join(lines + [f"Report  {self.report}"] * bool(self.report)))


def result_of(plan: Plan, stages: Sequence[str], computed: dict[str, int]) -> Result:
    output, tiles = plan.output, plan.inputs.tiles
    validations = plan.validations if "validation" in stages else {}
    tables = [output.read_table(f"{unit.name}/scores.parquet") for unit in validations.values()]
    scores = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    notes = sample_notes(plan) if "samples" in stages else []
    for target, unit in validations.items():
        summary = plan.ledger.summary(unit)
        notes += [_headline(scores[scores["target"] == target], summary), *summary["notes"]]
    maps = {
        model.target: [output.url(f"{model.maps}/{safe_name(tile.name)}.tif") for tile in tiles]
        for model in plan.models()
        if model.selected and tiles and "maps" in stages
    }
    report = output.url("report.html") if "report" in stages else None
    return Result(output.root, scores, maps, report, notes, computed)


def sample_notes(plan: Plan) -> list[str]:
    """How many samples there are, and what was left out."""
    if plan.samples is None:
        return []
    summary = plan.ledger.summary(plan.samples)
    dropped = "; ".join(f"{count:,} {reason}" for reason, count in summary["dropped"].items())
    left_out = f" Left out: {dropped}." if dropped else ""
    return [f"{summary['samples']:,} samples.{left_out}", *summary["notes"]]


def _headline(scores: pd.DataFrame, summary: dict) -> str:
    keys = ["imagery", "model", "kriging", "split"]
    row = scores.set_index(keys).loc[(*summary["headline"], summary["split"])]
    kriging = "" if summary["kriging"] == "none" else f" with {summary['kriging']} kriging"
    return (
        f"{row['target']}: expect an RMSE of {row['rmse']:.3g} (split: {summary['split']}). "
        f"Selected: {summary['model']}{kriging}, on {summary['imagery']}."
    )
