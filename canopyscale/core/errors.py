"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches

from canopyscale.core.version import FORMAT_VERSION


class CanopyscaleError(ValueError):
    """A mistake in the input. The message names the file or key, the value and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else all of them."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."


def require_known_format(version: int, url: str) -> None:
    """Refuse what a later release stored, which this one could misread."""
    if version > FORMAT_VERSION:
        raise CanopyscaleError(
            f"{url} has format version {version}, but this canopyscale reads up to "
            f"{FORMAT_VERSION}. Upgrade canopyscale."
        )
