"""Which trees the crew marked as dominant, and which as dead."""

import pandas as pd

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tables import find_column, labels
from canopyscale.core.tables.columns import cell_error, simplified, source_of, usual_columns
from canopyscale.reference.inventory.names import LIVING_CODES, MARK_WORDS, USUAL_NAMES, YES
from canopyscale.reference.inventory.settings import InventorySettings


def marked_trees(
    table: pd.DataFrame, trees: pd.DataFrame, settings: InventorySettings, in_portuguese: bool
) -> dict[str, pd.Series]:
    """Masks named "dominant" and "dead", for `trees` with a plot, a diameter and a height."""
    columns = (
        [find_column(table, settings.status)]
        if settings.status
        else usual_columns(table, USUAL_NAMES["status"])
    )
    codes = {column: _codes(table, column) for column in columns}
    marks = {}
    for mark, words in MARK_WORDS.items():
        given = getattr(settings, mark)
        wanted = words if given is None else [simplified(code) for code in given]
        marks[mark] = pd.Series(False, index=table.index)
        for column in columns:
            marks[mark] |= codes[column].isin(wanted)
        for column in usual_columns(table, words) if given is None else ():
            marks[mark] |= _codes(table, column).isin(YES)
    if settings.dominant and not marks["dominant"].any():
        raise CanopyscaleError(
            f"No tree in {source_of(table)} has the code {' or '.join(settings.dominant)}. Check "
            "`dominant`, and set `status` to the column of codes."
        )

    for column in columns:
        for letter in ("d", "m") if settings.dead is None else ():
            coded = (codes[column] == letter) & trees["diameter"].notna()
            coded &= ~(marks["dominant"] | marks["dead"])
            if not coded.any():
                continue
            others = set(codes[column]) - {letter, ""}
            if (in_portuguese and letter == "m") or (others and others <= set(LIVING_CODES)):
                marks["dead"] |= coded
            elif letter == "d" and _look_dominant(trees, coded):
                marks["dominant"] |= coded & (settings.dominant is None)
            else:
                remedy = (
                    "may mean that the tree is dead. List the codes of dead trees in `dead` "
                    '("none" if there are none), and those of dominant trees in `dominant`.'
                )
                raise cell_error(table, coded.idxmax(), column, remedy)
    return marks


def _codes(table: pd.DataFrame, column: str) -> pd.Series:
    text = labels(table, column).fillna("")
    return text.map({code: simplified(code) for code in text.unique()})


def _look_dominant(trees: pd.DataFrame, coded: pd.Series) -> bool:
    """D stands for dominant or for dead. Dominant trees are thick and have their height taken."""
    rank = trees.groupby("plot")["diameter"].rank(pct=True)
    return rank[coded].mean() > 0.75 and trees["height"][coded].notna().mean() > 0.9
