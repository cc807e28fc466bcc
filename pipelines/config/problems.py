"""Gathering the problems of several steps, so that the user learns of them all at once."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from privaudit.audit.schema.errors import InputError, InvalidData

P = ParamSpec("P")
T = TypeVar("T")


class Problems:
    def __init__(self) -> None:
        self.errors: list[InputError] = []

    def __bool__(self) -> bool:
        return bool(self.errors)

    def attempt(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """What the step gives, or None if its input is bad."""
        try:
            return step(*args, **kwargs)
        except InputError as error:
            self.errors.append(error)
            return None

    def settle(self) -> None:
        """Raise every problem so far as one error. One that says it all keeps its type."""
        problems = list(dict.fromkeys(one for error in self.errors for one in error.problems))
        if self.errors and len(self.errors[0].problems) == len(problems):
            raise self.errors[0]
        for error in self.errors:
            if isinstance(error, InvalidData):
                raise InvalidData(problems, error.outcome)
        if problems:
            raise InputError(*problems)
