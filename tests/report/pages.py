"""Reading a report as a person would."""

import pandas as pd
from bs4 import BeautifulSoup

# Markup, mathtext that cannot be parsed, a template, a formula and a script that the font lacks.
AWKWARD = "=<i>$\\x$ {{7*7}} 高"
BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]
QUICK_MODELS = {"kinds": ["linear", "forest"], "forest": {"n_estimators": 10}}


def run_table(run, folder, table, predictors, **tables):
    """A study of every other column of a table, apart from its coordinates."""
    table.to_csv(folder / "table.csv", index=False)
    targets = [name for name in table if name not in (*predictors, "x", "y")]
    reference = {"source": str(folder / "table.csv"), "target": targets, "predictors": predictors}
    return run(imagery={}, reference=reference, **{"model": {"kinds": ["linear"]}} | tables)


class Page:
    def __init__(self, output):
        self.html = (output / "report.html").read_text(encoding="utf-8")
        self.soup = BeautifulSoup(self.html, "html.parser")
        self.text = " ".join(self.soup.body.get_text(" ").split())
        self.sections = [heading.text for heading in self.soup("h2")]
        self.titles = [title.text.rstrip(".") for title in self.soup.select("figcaption b")]

    def table(self, title):
        """The first table of that title, as text."""
        table = self.soup("figure")[self.titles.index(title)].table
        rows = [[cell.text for cell in row("td")] for row in table.tbody("tr")]
        return pd.DataFrame(rows, columns=[heading.text for heading in table("th")])


def as_numbers(cells):
    return cells.str.replace(",", "").str.replace("\N{MINUS SIGN}", "-").astype(float).to_numpy()
