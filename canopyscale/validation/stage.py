"""The stored work of validation: the comparison, scores.csv and the saved models.

`validation/<target>/` holds `summary.json` and Parquet tables. A table that does not apply, such
as `variograms` without kriging, is absent. "Candidate" stands for the columns `imagery, model,
kriging`. The model "mean" is the baseline (kriging alone when kriged), and "auto" chooses inside
each outer fold. Errors are predicted minus observed, and distances are metres.

summary.json
    `imagery, model, kriging` of the selected candidate; `headline`, the candidate whose scores to
    quote, as a list; `split`; `folds`; `n` rows used of `available`; `interval`, the nominal
    level; `reach`, the longest held-out distance; `candidates` that can be mapped; each fold's
    `choices`; searched `settings` by imagery and model; `t_test` of a single holdout (`mean_a`
    is the training set's, `mean_b, std_error, t, df, p_value`) or null; and `notes`, sentences
    for the reader.
scores
    As scores.csv.
samples
    `row` in the samples' file, its place columns (`x, y, lon, lat, group`, ...) and `observed`.
held_out
    Candidate, `split, row, fold, distance, observed, predicted, lower, upper`.
by_decile, by_distance
    The headline candidate on the chosen split, in classes of observed value or of distance to the
    training data: `low, high, mean` of the class, `n, rmse, mae, me, r2, coverage, width`.
map_distances
    `distance` from evenly spread places on the map to the nearest sample.
errors
    Candidate, `set` ("training", averaged over folds, or "test"), `n, rmse, mae, me, r2`, the
    observed `mean`, `me_percent, mae_percent, rmse_percent`, and kriging's `relative_improvement`
    of RMSE in percent.
variograms
    Of the residuals on all rows: `imagery, model, lower, upper, pairs, distance, semivariance`.
variogram_fits
    `imagery, model, shape, nugget, partial_sill, range, sse, rae, sre, rmse, evidence, selected`.
    A model with no selected fit has a pure nugget.
coefficients
    `imagery, model, term, estimate, std_error, t, p_value, vif`, and on every row the
    regression's `r2, adjusted_r2, residual_error`.
importance
    `imagery, model, method, feature`, the held-out `rmse` without that feature, and `importance`,
    which is that RMSE as a percentage of the model's largest.
correlations
    `first, second, r`, among the target and up to 20 features.
calibration
    What the saved models' intervals are calibrated on.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder, safe_name
from canopyscale.core.units import Unit
from canopyscale.models.settings import ModelSettings
from canopyscale.validation.candidate import Candidate
from canopyscale.validation.samples import SampleSet
from canopyscale.validation.settings import ValidationSettings

VERSION = 1


def validation_path(target: str) -> str:
    return f"validation/{safe_name(target)}"


def model_path(target: str, candidate: Candidate | None = None) -> str:
    """The folder of the selected model, or of another candidate's."""
    if candidate is None:
        return f"models/{safe_name(target)}"
    return f"models/{safe_name(target)}.candidates/{candidate.name}"


def read_summary(output: Folder, target: str) -> dict[str, Any]:
    return (output / validation_path(target)).read_json("summary.json")


def candidates_of(output: Folder, target: str) -> list[Candidate]:
    """Every candidate that can be mapped, once the target is validated."""
    return [Candidate(*each) for each in read_summary(output, target)["candidates"]]


def validation_unit(
    output: Folder,
    samples: SampleSet,
    target: str,
    model: ModelSettings,
    validation: ValidationSettings,
    interval: float | None,
    eigenvectors: int,
    seed: int,
) -> Unit:
    """Compare the candidates for one target. The unit's summary is that in `summary.json`."""
    path = validation_path(target)

    def finish(_: list[Any]) -> dict[str, Any]:
        from canopyscale.validation.subject import Subject

        subject = Subject.read(output, samples, target, model, eigenvectors, seed)
        tables, summary = subject.validate(validation, interval)
        for name, table in tables.items():
            (output / path).write_table(f"{name}.parquet", table)
        (output / path).write_json("summary.json", summary)
        return summary

    ingredients = samples.fingerprint, target, model, validation, interval, eigenvectors, seed
    return Unit(path, fingerprint(VERSION, *ingredients), (path,), finish=finish)


def scores_unit(output: Folder, validations: Mapping[str, Unit]) -> Unit:
    """scores.csv, from each target's validation."""

    def finish(_: list[Any]) -> None:
        tables = [output.read_table(f"{unit.name}/scores.parquet") for unit in validations.values()]
        output.write_csv("scores.csv", pd.concat(tables, ignore_index=True))

    upstream = [unit.fingerprint for unit in validations.values()]
    return Unit("scores", fingerprint(VERSION, upstream), ("scores.csv",), finish=finish)


def model_unit(
    output: Folder,
    samples: SampleSet,
    target: str,
    model: ModelSettings,
    validation: Unit,
    candidate: Candidate | None = None,
) -> Unit:
    """Fit the selected candidate, or the one given, to all rows and save it at `model_path`."""
    path = model_path(target, candidate)

    def finish(_: list[Any]) -> dict[str, str]:
        from canopyscale.validation.subject import Subject

        summary = read_summary(output, target)
        subject = Subject.read(
            output, samples, target, model, summary["eigenvectors"], summary["seed"]
        )
        wanted = candidate or Candidate(*(summary[name] for name in Candidate._fields))
        calibration = output.read_table(f"{validation.name}/calibration.parquet")
        subject.predictor(wanted, summary, calibration).save(output / path)
        return wanted._asdict()

    return Unit(
        path, fingerprint(VERSION, validation.fingerprint, candidate), (path,), finish=finish
    )
