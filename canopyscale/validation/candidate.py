"""The name of one way to make a map."""

from typing import NamedTuple

from canopyscale.core.folder import safe_name


class Candidate(NamedTuple):
    """An imagery, a kind of model and a kriging method."""

    imagery: str
    model: str
    kriging: str

    @property
    def name(self) -> str:
        """Safe as one component of a path."""
        return safe_name("-".join(self))
