"""The entry points of MLproject: python -m privaudit.pipelines.cli.project COMMAND NAME=VALUE…

MLflow runs them in the project's folder and cannot leave a parameter out. So `folder` brings the
caller's folder, and an empty value means that the option was not given. Without a command, this
prints MLproject itself.
"""

import os
import sys
import textwrap
from typing import Any

import typer

from privaudit.pipelines.cli import app, main

ENTRY_POINTS = {"main": "demo", **{n: n for n in ("train", "audit", "fix", "unlearn", "verify")}}
HEAD = """\
name: privaudit
conda_env: conda.yaml

# `make generate` writes this file. Parameters are the command's options, with underscores; an empty
# one is left out. They are strings because a path must exist. `folder` is where `mlflow run` was
# called, and paths start there. MLflow logs each parameter as typed, so `erase` takes its request
# from the job file alone.
entry_points:"""


def parameters_of_command(command: str) -> dict[str, Any]:
    group: Any = typer.main.get_command(app)
    return {
        one.opts[0].lstrip("-").replace("-", "_"): one for one in group.commands[command].params
    }


def project_file() -> str:
    lines = [HEAD]
    for entry, command in (ENTRY_POINTS | {"erase": "erase"}).items():
        found = {name: one.required for name, one in parameters_of_command(command).items()}
        found = {"job": True} if command == "erase" else found
        lines += [f"  {entry}:", "    parameters:"]
        for name, required in found.items():
            default = "" if required else ', default: ""'
            lines.append(f"      {name}: {{type: string{default}}}")
        given = " ".join(f"{name}={{{name}}}" for name in ("folder", *found))
        words = textwrap.wrap(f"python -m privaudit.pipelines.cli.project {command} {given}", 94)
        lines += ['      folder: {type: path, default: "."}', "    command: >-"]
        lines += [f"      {line}" for line in words]
    return "\n".join(lines)


def arguments(command: str, given: dict[str, str]) -> list[str]:
    words, known = [command], parameters_of_command(command)
    for name, value in given.items():
        if (parameter := known[name]).param_type_name == "argument":
            words.append(value)
        elif parameter.is_flag:
            words += parameter.opts[:1] if value.lower() not in ("", "false", "no", "0") else []
        else:
            values = value.split(",") if parameter.multiple else [value]
            words += [word for one in values if one for word in (parameter.opts[0], one)]
    return words


if __name__ == "__main__" and not sys.argv[1:]:
    print(project_file())
elif __name__ == "__main__":
    # A parameter that MLproject does not declare arrives as "--name value", and is refused by name.
    end = next(
        (place for place, word in enumerate(sys.argv) if word.startswith("--")), len(sys.argv)
    )
    declared = dict(word.split("=", 1) for word in sys.argv[2:end])
    os.chdir(declared.pop("folder"))
    main([*arguments(sys.argv[1], declared), *sys.argv[end:]])
