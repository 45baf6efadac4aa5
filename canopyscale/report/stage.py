"""The report stage: report.html, and in `report/` what no earlier stage stored.

report/facts.json
    The study's `Facts`, which let figures be drawn from the output folder alone.
report/inventory.csv, report/totals.csv, report/correlations.csv
    For studies of plots, as `report.inventory` describes.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from canopyscale.core.fingerprint import fingerprint
from canopyscale.core.folder import Folder
from canopyscale.core.units import Unit
from canopyscale.core.version import __version__
from canopyscale.report.facts import Facts
from canopyscale.report.results import FACTS, Results

if TYPE_CHECKING:
    from canopyscale.report.inventory import Inventory

PAGE = "report.html"

_VERSION = 1


def page_unit(
    output: Folder, upstream: str, gather: Callable[[], tuple[Facts, "Inventory | None"]]
) -> Unit:
    """`gather` is called once every other stage is done."""
    digest = fingerprint(_VERSION, __version__, upstream)
    return Unit(
        "report", digest, (PAGE, "report"), finish=lambda _: write_report(output, *gather())
    )


def write_report(output: Folder, facts: Facts, inventory: "Inventory | None" = None) -> None:
    from canopyscale.report.inventory import store_tables
    from canopyscale.report.page import render_page

    output.write_bytes(FACTS, facts.to_json())
    results = Results.open(output)
    if inventory:
        store_tables(results, inventory)
    output.write_bytes(PAGE, render_page(results).encode())
