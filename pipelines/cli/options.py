"""Giving a command the flags that the fields of a `Request` declare for it."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from privaudit.audit.schema.options import PANELS, OptionField, options_in
from privaudit.pipelines.config.request import Given, Request

ModelUri = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="models:/NAME/VERSION, models:/NAME@ALIAS, another MLflow model URI, a folder, or "
        "hf:ORG/NAME. An audit also takes http(s)://…/invocations, and columns:A,B for scores in "
        "the files.",
    ),
]
Command = Callable[..., None]


def with_options(name: str) -> Callable[[Command], Command]:
    """Give a command the flags of `name`, which it takes as a `Request` before its own."""
    found = [one for one in options_in(Request) if one.option.is_of(name)]
    found.sort(key=lambda one: PANELS.index(one.option.panel))

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(context: typer.Context, **values: Any) -> None:
            given: Given = {("words",): context.obj, ("model",): values.get("model", "")}
            for one in found:
                value = values[_name(one)]
                if value is not False and value not in (None, "", []):
                    given[one.keys] = one.option.parse(value) if one.option.parse else value
            values["context"] = context
            command(Request.of(given), **{p.name: values[p.name] for p in own})

        _, *own = signature(command).parameters.values()
        first = Parameter("context", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        parameters = [first, *(one for one in own if one.name != first.name)]
        parameters += [*{_name(one): _parameter(one) for one in found}.values()]
        vars(run)["__signature__"] = signature(command).replace(parameters=parameters)
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return decorate


def _name(field: OptionField) -> str:
    return f"option{field.flag.replace('-', '_')}"


def _parameter(field: OptionField) -> Parameter:
    option, is_flag = field.option, field.kind is bool
    about = {"help": option.help, "rich_help_panel": option.panel, "metavar": option.metavar}
    kind: Any = bool if is_flag else (list[str] if option.repeats else field.kind) | None
    annotation = Annotated[kind, typer.Option(field.flag, show_default=False, **about)]
    default = False if is_flag else None
    return Parameter(_name(field), Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
