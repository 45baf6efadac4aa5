"""The [report] table of a study file."""

from pydantic import Field

from canopyscale.core.settings import Section


class ReportSettings(Section):
    """The page's `title`, and the `units` of targets whose source does not tell them."""

    title: str | None = Field(default=None, max_length=200)
    units: dict[str, str] = Field(default_factory=dict)
