"""Types of fields that take a value as people write it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

# YAML reads a column called 2024 as a number, and people write one name without a list.
Name = Annotated[
    str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name, str | int)
]
Names = Annotated[
    list[Name],
    BeforeValidator(
        lambda names: [names] if isinstance(names, str) else names, str | list[str | int]
    ),
]


def _one_or_several(given: Any) -> Any:
    return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given


OneOrSeveral = Annotated[
    Name | Annotated[tuple[Name, ...], Field(min_length=2)],
    BeforeValidator(_one_or_several, str | int | list[str | int]),
]


def _from_per_cent(given: Any) -> Any:
    return float(given[:-1]) / 100 if isinstance(given, str) and given.endswith("%") else given


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_from_per_cent, float | str)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_from_per_cent, float | str)]
Fractions = Annotated[list[Fraction], BeforeValidator(_as_list, Fraction | list[Fraction])]
ClassName = Annotated[str, BeforeValidator(str, str | float | bool)]
Day = Annotated[str, BeforeValidator(str)]  # YAML reads one as a date
Days = Annotated[
    str, BeforeValidator(lambda days: ",".join(map(str, _as_list(days))), str | list[str])
]
