"""A figure as the page holds it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Picture:
    """One panel. Its size is in pixels."""

    title: str
    width: int
    height: int
    webp: bytes


@dataclass(frozen=True)
class Drawing:
    """A figure's panels, and how many of them fit across a wide page."""

    across: int
    panels: list[Picture]
