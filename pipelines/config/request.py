"""What a command is asked to do: a job, and the options that no job file has."""

import time
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from privaudit.audit.schema.options import ATTACKS, DATA, FORGET, LANGUAGE, OUTPUT, RUNNING, Option
from privaudit.audit.schema.part import Part
from privaudit.pipelines.config.documents import checked
from privaudit.pipelines.config.job import FORGETTERS, READERS, TESTERS, Job, read_job

CHOICES = ("ids", "class", "fraction")  # of what to forget. Only one can hold
Given = dict[tuple[str, ...], Any]  # options, by the keys that lead to their fields


class Request(Part):
    model: str = ""
    job: Job = Job()  # a job file, with the options laid over it
    words: list[str] = []  # the command as typed, after "privaudit"
    started: float = Field(default_factory=time.perf_counter)

    job_file: Annotated[
        Path | None,
        Option(
            "The same settings from a job file. Options override it.",
            *(RUNNING, "FILE", f"{READERS} promote", "--job"),
        ),
    ] = None
    original: Annotated[
        str | None,
        Option(
            "The version that still had the records. Default: the parent.",
            FORGET,
            "MODEL",
            "verify",
        ),
    ] = None
    parent: Annotated[
        str | None, Option("The version that it was fine-tuned from.", DATA, "MODEL", "lineage")
    ] = None
    shadow_data: Annotated[
        Path | None, Option("Another data set for ml_leaks_2, or graph for link.", ATTACKS, "FILE")
    ] = None
    texts: Annotated[bool, Option("Write what came back to private files in --out.", LANGUAGE)] = (
        False
    )
    show: Annotated[bool, Option("Print the first ten of each ranking.", LANGUAGE)] = False
    scores: Annotated[
        bool,
        Option(
            "Write each record's score to a private file in --out.",
            OUTPUT,
            None,
            f"audit {FORGETTERS}",
        ),
    ] = False
    ask: Annotated[
        Path | None,
        Option(
            "Were these records trained on? Answers go to a private file in --out.",
            OUTPUT,
            "FILE",
            masked=True,
        ),
    ] = None
    reconstructions: Annotated[
        bool, Option("Write rebuilt images to private files in --out.", OUTPUT)
    ] = False
    summary: Annotated[
        Path | None,
        Option(
            "Also write a summary in Markdown.", OUTPUT, "FILE", "audit scan report", masked=True
        ),
    ] = None
    junit: Annotated[
        Path | None,
        Option(
            "Also write the checks as JUnit XML.", OUTPUT, "FILE", "audit scan report", masked=True
        ),
    ] = None
    exit_zero: Annotated[
        bool, Option("Exit 0 on any verdict.", OUTPUT, None, f"{TESTERS} scan")
    ] = False
    fresh: Annotated[
        bool,
        Option("Train the references anew, even if cached.", RUNNING, None, f"audit {FORGETTERS}"),
    ] = False

    given: Given = {}  # as `of` got them

    @classmethod
    def of(cls, given: Given) -> Self:
        """From options, which override the job file that is among them."""
        own = {keys[0]: value for keys, value in given.items() if len(keys) == 1}
        request = checked(cls, own | {"given": given}, "The options")
        return request.with_job(request.job_file)

    def with_job(self, path: Path | None) -> Self:
        """The same options, laid over that job file."""
        content = (read_job(path) if path else Job()).model_dump(exclude_unset=True)
        if any(("job", "unlearn", choice) in self.given for choice in CHOICES):
            content["unlearn"] = {
                k: v for k, v in content.get("unlearn", {}).items() if k not in CHOICES
            }
        if ("job", "model", "recipe") in self.given:
            content.pop("model", None)
        for (first, *keys), value in self.given.items():
            if first == "job":
                reduce(lambda part, key: part.setdefault(key, {}), keys[:-1], content)[keys[-1]] = (
                    value
                )
        content.setdefault("audit", {}).setdefault("seed", content.get("seed", 0))
        return self.model_copy(update={"job": checked(Job, content, "The options")})
