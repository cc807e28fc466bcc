"""What a search for a model that passes may change in a recipe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from privaudit.audit.stats.tuning import Choice, Range, Space

Changes = Mapping[str, Any]  # new values of parameters, as JSON can hold them


class Slide(NamedTuple):
    """The values of a parameter at the two ends of a ladder."""

    mild: float
    strong: float


# A good guess, from mild to strong. Its other values are fixed, and those that it omits default.
Ladder = Mapping[str, Slide | Any]


@dataclass(frozen=True)
class SearchSpace:
    parameters: Space
    own: Changes  # the recipe's values, where it knows them. They may lie outside the ranges
    ladders: Sequence[Ladder]  # the likeliest first
    # Its thresholds lie between single training values, and no parameter bins the features.
    needs_rounding: bool = False

    def rung(self, ladder: Ladder, height: float) -> dict[str, Any]:
        """The parameters at a height from 0, the mildest, to 1."""
        values = {}
        for name, choices in self.parameters.items():
            value: Any = ladder.get(name, choices.default)
            if isinstance(value, Slide) and isinstance(choices, Range):
                mild, strong = choices.within(value.mild), choices.within(value.strong)
                step = (strong / mild) ** height * mild if choices.log else None
                value = step or mild + (strong - mild) * height
            elif isinstance(value, Slide) and isinstance(choices, Choice):
                # One that can be off, as None, steps through its options between the two ends.
                steps = [one for one in choices.options if one and min(value) <= one <= max(value)]
                steps.sort(reverse=value.mild > value.strong)
                value = steps[round(height * (len(steps) - 1))]
            values[name] = choices.within(value) if isinstance(choices, Range) else value
        return values

    def changes(self, values: Changes) -> dict[str, Any]:
        """Those of the values that are not the recipe's own."""
        return {k: one for k, one in values.items() if k not in self.own or self.own[k] != one}

    def without(self, name: str) -> "SearchSpace":
        """The space without that parameter, and without the ladders that set it."""
        parameters = {other: one for other, one in self.parameters.items() if other != name}
        ladders = [ladder for ladder in self.ladders if name not in ladder]
        return replace(self, parameters=parameters, ladders=ladders)


def together(spaces: Mapping[str, SearchSpace]) -> SearchSpace:
    """One space for the parts of a model, each under its prefix. Their ladders rise together."""

    def named(pick: Callable[[SearchSpace], Mapping[str, Any]]) -> dict[str, Any]:
        return {p + name: one for p, space in spaces.items() for name, one in pick(space).items()}

    def ladder(place: int) -> Ladder:
        return named(lambda space: space.ladders[place % len(space.ladders)])

    return SearchSpace(
        named(lambda space: space.parameters),
        named(lambda space: space.own),
        [ladder(place) for place in range(max(len(one.ladders) for one in spaces.values()))],
        any(space.needs_rounding for space in spaces.values()),
    )
