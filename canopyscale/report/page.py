"""The page: its sections in order, their figures drawn in parallel, and the HTML."""

import base64
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from canopyscale.core.tasks import parallel_map
from canopyscale.core.version import __version__
from canopyscale.report.blocks import Chart, Section
from canopyscale.report.results import Results
from canopyscale.report.sections import accuracy, experiment, headline, inputs, maps, models, stands
from canopyscale.report.wording import listed

_MOST_DETAILED_TARGETS = 6


def render_page(results: Results) -> str:
    sections = [section for section in _sections(results) if section.blocks]
    charts = [block for each in sections for block in each.blocks if isinstance(block, Chart)]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.from_string(_asset("page.html")).render(
        title=results.facts.title or listed(results.targets, 4) or "Imagery",
        subtitle=inputs.subtitle(results.facts),
        sections=sections,
        drawings=dict(zip(charts, parallel_map(draw_chart, charts, results), strict=True)),
        cites_papers=any(getattr(b, "after", "") for each in sections for b in each.blocks),
        style=_asset("page.css"),
        version=__version__,
    )


def draw_chart(chart: Chart, results: Results) -> object:
    """A task. Matplotlib is imported only where figures are drawn."""
    from canopyscale.report import figures

    return getattr(figures, chart.function)(results, *chart.arguments).cut()


def _sections(results: Results) -> Iterator[Section]:
    detailed = [results.target(name) for name in results.targets[:_MOST_DETAILED_TARGETS]]
    yield Section("Summary", [*headline.blocks(results, detailed)])
    for target in detailed:
        of_target = f" of {target.name}" if len(detailed) > 1 else ""
        yield Section(("Map" if target.maps else "Samples") + of_target, [*maps.blocks(target)])
        if results.facts.reference:
            yield Section(f"Accuracy{of_target}", [*accuracy.blocks(target)])
            yield Section(f"Models{of_target}", [*models.blocks(target)])
    yield Section("Plots", [*stands.plot_blocks(results)])
    yield Section("Zones", [*stands.zone_blocks(results, detailed)])
    yield Section("Experiment", [*experiment.blocks(results)])
    yield Section("Inputs", [*inputs.blocks(results)])


def _asset(name: str) -> str:
    return files("canopyscale.report").joinpath(name).read_text(encoding="utf-8")
