"""What makes a field an option. Its flag, its help and its place in MLproject follow from that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part

# The panels of --help, in their order.
PANELS = SEARCH, FORGET, REQUEST, REPLACEMENT, DATA, ATTACKS, LANGUAGE, OUTPUT, RUNNING = (
    *("The search", "What to forget, and how", "The request", "The replacement", "Data", "Attacks"),
    *("Language models", "Verdict and output", "Running"),
)


@dataclass(frozen=True)
class Option:
    """Makes a field an option, in its `Annotated`. Help that differs by command takes several."""

    help: str
    panel: str
    metavar: str | None = None
    commands: str = "audit"  # with spaces between
    flag: str | None = None  # if it is not the field's name
    parse: Callable[[Any], Any] | None = None  # from the text, or from the texts if it `repeats`
    repeats: bool = False
    masked: bool = False  # it may name a person, so a stored command shows the metavar

    def is_of(self, command: str) -> bool:
        """Whether that command takes it. A fix ends in an audit, and takes all its options."""
        return not {command, "audit" if command == "fix" else ""}.isdisjoint(self.commands.split())


class OptionField(NamedTuple):
    flag: str
    keys: tuple[str, ...]  # the way to it, from the outermost model
    option: Option
    kind: type  # of one value on the command line


def options_in(model: type[Part], keys: tuple[str, ...] = ()) -> Iterator[OptionField]:
    """The options among a model's fields, and among those of its sections."""
    for name, info in model.model_fields.items():
        kinds, key = _kinds(info.annotation), info.alias or name
        for option in (one for one in info.metadata if isinstance(one, Option)):
            plain = (
                kind for kind in (Path, bool, int, float) if kind in kinds and not option.parse
            )
            flag = option.flag or f"--{key.replace('_', '-')}"
            yield OptionField(flag, (*keys, key), option, next(plain, str))
        for section in kinds:
            if isinstance(section, type) and issubclass(section, Part):
                yield from options_in(section, (*keys, key))


def paths_of(part: Part) -> dict[str, Path | None]:
    """The fields that name files."""
    fields = type(part).model_fields.items()
    return {name: getattr(part, name) for name, info in fields if Path in _kinds(info.annotation)}


def listed(text: str | Sequence[str]) -> list[str]:
    """The values between commas."""
    parts = (text if isinstance(text, str) else ",".join(text)).split(",")
    return [part.strip() for part in parts if part.strip()]


def pairs(texts: list[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise InputError("A parameter or a pattern is written NAME=VALUE, as in --param epochs=3.")
    return {name.strip(): value.strip() for name, _, value in (t.partition("=") for t in texts)}


def as_name(typed: str) -> str:
    """A name as the tables spell it."""
    return typed.strip().lower().replace("-", "_")


def _kinds(annotation: Any) -> list[Any]:
    """The members of a union, without what is annotated to them."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [get_args(one)[0] if get_origin(one) is Annotated else one for one in members]
