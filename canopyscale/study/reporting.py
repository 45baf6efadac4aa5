"""What the report is told about a study."""

from canopyscale.core.units import Unit
from canopyscale.study.plan import Plan


def report_unit(plan: Plan, upstream: str) -> Unit:
    """report.html. `upstream` stands for every other result of the study."""
    return Unit("report", upstream)
