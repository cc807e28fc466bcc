"""YAML and JSON documents, checked against a pydantic model."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config import limits

Document = TypeVar("Document", bound=BaseModel)


def existing(path: Path, what: str) -> Path:
    if not path.exists():
        raise InputError(f"The {what} {path} does not exist. Check the path.")
    return path


def read_text(path: Path, what: str, *, name: bool = True, most: int = limits.TABLE) -> str:
    """Read a UTF-8 file. Without `name`, messages omit its name, which may be a person's."""
    where = f"The {what} {path}" if name else f"The {what}"
    try:
        limits.check_size(path.stat().st_size, most, where)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{where} is not UTF-8 text. Save it as UTF-8 (in Excel, CSV UTF-8)."
        ) from None
    except OSError as error:
        raise InputError(f"{where} cannot be read ({error.strerror}). Check the path.") from None


def read_yaml(path: Path, what: str, *, blanks: bool = True) -> dict[str, Any]:
    """Read YAML 1.2, in which 1e-5 is a number and "no" is text. A key given twice is an error.

    Without `blanks`, so is a key with nothing after it, which YAML takes for null.
    """
    file = f"The {what} {path}"
    limits.check_size(existing(path, what).stat().st_size, limits.SETTINGS, file)
    try:
        _check_shape(text := path.read_bytes(), file, blanks)
        content = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, OSError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or error
        raise InputError(f"{file} is not valid YAML{where}: {cause}") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold settings, one `key: value` on each line.")
    return content


def _check_shape(text: bytes, where: str, blanks: bool) -> None:
    """Refuse a document that is too deep or large: a few aliases can stand for billions."""
    opened, sizes, count = list[tuple[str | None, int]](), dict[str | None, int](), 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = limits.MOST_VALUES  # until it ends: it must not hold itself
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        elif isinstance(event, events.ScalarEvent) and not (event.value or blanks):
            raise InputError(
                f"{where} has a key without a value, near line {event.start_mark.line + 1}. Give "
                "it one, or remove the key. To turn a limit off, write null."
            )
        count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(opened) > limits.DEEPEST or count > limits.MOST_VALUES:
            raise InputError(
                f"{where} is past the limits of {limits.DEEPEST} levels and "
                f"{limits.MOST_VALUES:,} values. Check that it is the right file."
            )


def checked(model: type[Document], content: Mapping[str, Any], where: str) -> Document:
    """Validate content, and raise every problem at once, each with the key that it concerns."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(*(_problem(model, found, where) for found in error.errors())) from error


def _problem(model: type[BaseModel], found: Mapping[str, Any], where: str) -> str:
    key = ".".join(map(str, found["loc"]))
    if found["type"] == "extra_forbidden":
        known = _keys(model, found["loc"][:-1])
        close = difflib.get_close_matches(str(found["loc"][-1]).lower(), known, n=1)
        remedy = f"Did you mean {close[0]}?" if close else f"The keys there are {', '.join(known)}."
        return f"{where}: unknown key {key}. {remedy}"
    message = found["ctx"]["error"] if found["type"] == "value_error" else found["msg"]
    if found["type"] == "missing":
        message = "it is missing"
    return f"{where}: {key}: {message}." if key else f"{where}: {message}."


def _keys(model: type[BaseModel], path: tuple[Any, ...]) -> list[str]:
    for step in path:
        annotation = model.model_fields[step].annotation
        options = (annotation, *get_args(annotation))
        model = next(t for t in options if isinstance(t, type) and issubclass(t, BaseModel))
    return [field.alias or name for name, field in model.model_fields.items()]
