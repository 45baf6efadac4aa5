"""The accuracy in plain words."""

from collections.abc import Iterator, Sequence

import pandas as pd

from canopyscale.report.blocks import (
    MOST_ROWS,
    Block,
    Column,
    Heading,
    KeyFigures,
    Notes,
    Paragraph,
    Table,
)
from canopyscale.report.results import Results, Target, rows_with
from canopyscale.report.sections.inputs import cautions
from canopyscale.report.wording import (
    amount,
    candidate_name,
    counted,
    level,
    number,
    percent,
    split_name,
)

# Two splits whose errors differ by less than this share tell the same story.
_NEGLIGIBLE = 0.02
_FEW = 50


def blocks(results: Results, detailed: Sequence[Target]) -> Iterator[Block]:
    if not results.targets:
        yield Paragraph("This study made cubes and features from its imagery, and no map.", True)
        yield Paragraph("To make one, add a [reference] to learn from, or set model.from.")
    elif results.facts.reference is None:
        yield from _of_saved_model(detailed[0])
    else:
        for target in detailed:
            if len(detailed) > 1:
                yield Heading(target.name)
            yield from _of_target(target)
        if len(results.targets) > len(detailed):
            yield _all_targets(results, len(detailed))
    yield Notes(cautions(results.facts))


def _of_saved_model(target: Target) -> Iterator[Block]:
    applied = target.maps[0]
    yield Paragraph(
        f"This map of {target.name} comes from a saved model. Its accuracy here is not known, "
        "because the study has no reference data.",
        True,
    )
    yield Paragraph(
        f"The model ({candidate_name(applied.model, applied.kriging)}) was applied to the imagery "
        f"{applied.imagery}. Its scores and intervals were measured where and when it was trained. "
        "They can be hoped to hold only where the map is marked as applicable."
    )


def _of_target(target: Target) -> Iterator[Block]:
    summary, scores, unit = target.summary, target.headline_scores(), target.unit
    mean = rows_with(target.scores, model="mean", kriging="none", split=summary["split"])
    yield Paragraph(
        f"Expect predictions of {target.name} to be off by about {amount(scores['rmse'], unit)}. "
        f"Guessing the mean everywhere is off by {amount(mean['rmse'].iloc[0], unit)}.",
        True,
    )
    figures = {f"RMSE on {split_name(summary['split'])}": amount(scores["rmse"], unit)}
    if summary["split"] != "random":
        figures["RMSE on random folds"] = amount(target.headline_scores("random")["rmse"], unit)
    if pd.notna(scores["r2"]):
        figures["R², the share of variance explained"] = number(scores["r2"], 2)
    if pd.notna(scores["coverage"]):
        label = f"of held-out values inside their {level(summary['interval'])} interval"
        figures[label] = percent(scores["coverage"])
    yield KeyFigures(figures)
    selected = candidate_name(summary["model"], summary["kriging"])
    if len(target.results.facts.imagery) > 1:
        selected += f", on the imagery {summary['imagery']}"
    yield Paragraph(
        f"The error is the root mean square (RMSE) over {counted(scores['n'], 'sample')} that the "
        f"model was not trained on. {_flattery(target)} {_extremes(target)} Selected model: "
        f"{selected}."
    )
    yield Notes([*_on_few(scores["n"]), *summary["notes"]])


def _on_few(held_out: int) -> list[str]:
    if held_out >= _FEW:
        return []
    # The standard error of an RMSE, relative to it, for independent normal errors.
    return [
        f"With only {counted(held_out, 'held-out sample')}, the RMSE is itself uncertain by "
        f"{percent((2 * held_out) ** -0.5)} or more, and models that score alike cannot be ranked."
    ]


def _flattery(target: Target) -> str:
    split = target.summary["split"]
    if split == "random":
        return (
            "They were held out at random. If neighbouring samples are alike, that flatters the "
            "model, and the error at new places is larger."
        )
    honest, random = (target.headline_scores(each)["rmse"] for each in (split, "random"))
    claim = amount(random, target.unit)
    if split == "systematic":
        return (
            f"Random folds over all samples give {claim}. Neither split keeps neighbours apart, so "
            "both speak for places among the samples, and not for places far from them."
        )
    if random >= (1 - _NEGLIGIBLE) * honest:
        return f"A random split gives {claim}, so here it does not flatter the model."
    return (
        f"A random split would claim {claim}, understating the error by "
        f"{percent(1 - random / honest)}: it tests the model next door to where it learned."
    )


def _extremes(target: Target) -> str:
    classes = target.table("by_decile")
    if len(classes) < 3:
        return ""
    share = "tenth of the" if len(classes) == 10 else f"of {len(classes)} classes of"
    highest, lowest = (
        f"{amount(abs(bias), target.unit)} too {'low' if bias < 0 else 'high'}"
        for bias in classes["me"].iloc[[-1, 0]]
    )
    return f"On average the highest {share} values is predicted {highest}, and the lowest {lowest}."


def _all_targets(results: Results, detailed: int) -> Table:
    targets = [results.target(name) for name in results.targets[:MOST_ROWS]]
    scores = pd.DataFrame([target.headline_scores() for target in targets])
    models = [candidate_name(each.summary["model"], each.summary["kriging"]) for each in targets]
    columns = [
        Column.of_text("Target", [target.label for target in targets]),
        Column.of_text("Selected model", models),
        Column("RMSE", [*map(number, scores["rmse"])]),
        Column("Random RMSE", [number(each.headline_scores("random")["rmse"]) for each in targets]),
        Column.of_numbers("R²", scores["r2"], 2),
        Column("Coverage", [*map(percent, scores["coverage"])]),
    ]
    caption = f"This page details the first {detailed}. Every figure can be drawn for the others."
    return Table("All targets", columns, caption, "scores.csv", total=len(results.targets))
