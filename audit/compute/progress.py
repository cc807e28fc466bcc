"""How long work tells of its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # the step's name, how much is done, and of how much


def quiet(step: str, done: int, total: int) -> None:
    """Progress that shows nothing."""
