"""The entry points of MLproject: python -m privaudit.pipelines.project COMMAND NAME=VALUE…

MLflow runs them in the project's folder and cannot leave a parameter out. So `folder` brings the
caller's folder, and an empty value means that the option was not given.
"""

import os
import sys

from privaudit.pipelines.cli import main

POSITIONAL = {"audit": "model", "unlearn": "model", "verify": "model", "train": "job"}
FLAGS = (
    "exact_ids",
    "exit_zero",
    "fresh",
    "full_references",
    "scores",
    "saliency",
    "texts",
    "show",
    "reconstructions",
)
REPEATED = ("sensitive", "drop", "param")


def arguments(command: str, parameters: dict[str, str]) -> list[str]:
    words = [command]
    for name, value in parameters.items():
        option = "--" + name.replace("_", "-")
        if name == POSITIONAL.get(command):
            words.append(value)
        elif name in FLAGS:
            words += [option] if value.lower() not in ("", "false", "no", "0") else []
        else:
            values = value.split(",") if name in REPEATED else [value]
            words += [word for one in values if one for word in (option, one)]
    return words


if __name__ == "__main__":
    # A parameter that MLproject does not declare arrives as "--name value", and is refused by name.
    end = next(
        (place for place, word in enumerate(sys.argv) if word.startswith("--")), len(sys.argv)
    )
    given = dict(word.split("=", 1) for word in sys.argv[2:end])
    os.chdir(given.pop("folder"))
    main([*arguments(sys.argv[1], given), *sys.argv[end:]])
