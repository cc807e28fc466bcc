"""What a command is asked to do: a job, and the options that no job file has."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt

from privaudit.audit.schema.options import ATTACKS, Option, listed
from privaudit.audit.schema.part import Part
from privaudit.pipelines.config.documents import checked
from privaudit.pipelines.config.job import (
    FORGETTERS,
    READERS,
    TESTERS,
    Job,
    data_option,
    forget_option,
    language_option,
    output_option,
    read_job,
    running_option,
)

SCORERS = f"audit {FORGETTERS}"  # the commands that score each record
CHOICES = ("ids", "class", "fraction")  # of what to forget. Only one can hold
Given = dict[tuple[str, ...], Any]  # options, by the keys that lead to their fields
ci_option = partial(output_option, metavar="FILE", commands="audit scan report", masked=True)


class Request(Part):
    model: str = ""
    job: Job = Job()  # a job file, with the options laid over it
    words: list[str] = []  # the command as typed, after "privaudit"
    started: float = Field(default_factory=time.perf_counter)

    job_file: Annotated[
        Path | None,
        running_option(
            "The same settings from a job file. Options override it.",
            metavar="FILE",
            commands=f"{READERS} promote",
            flag="--job",
        ),
    ] = None
    original: Annotated[
        str | None,
        forget_option(
            "The version that still had the records. Default: the parent.",
            metavar="MODEL",
            commands="verify",
        ),
    ] = None
    parent: Annotated[
        str | None,
        data_option(
            "The version that it was fine-tuned from.", metavar="MODEL", commands="lineage"
        ),
    ] = None
    fetch_from: Annotated[
        list[str],
        data_option(
            "A host from which the datasets that a run names may be fetched. May repeat.",
            metavar="HOST",
            commands="audit scan",
            parse=listed,
            repeats=True,
        ),
    ] = []
    batch_size: Annotated[
        PositiveInt | None,
        running_option("Records in a request to an endpoint. Default: 1000.", metavar="N"),
    ] = None
    request_timeout: Annotated[
        PositiveFloat | None,
        running_option("How long to wait for an endpoint. Default: 60.", metavar="SECONDS"),
    ] = Field(default=None, le=86_400)
    shadow_data: Annotated[
        Path | None,
        Option("Another data set for ml_leaks_2, or graph for link.", ATTACKS, metavar="FILE"),
    ] = None
    texts: Annotated[bool, language_option("Write what came back to private files in --out.")] = (
        False
    )
    show: Annotated[bool, language_option("Print the first ten of each ranking.")] = False
    scores: Annotated[
        bool,
        output_option("Write each record's score to a private file in --out.", commands=SCORERS),
    ] = False
    ask: Annotated[
        Path | None,
        output_option(
            "Were these records trained on? Answers go to a private file in --out.",
            metavar="FILE",
            masked=True,
        ),
    ] = None
    reconstructions: Annotated[
        bool, output_option("Write rebuilt images to private files in --out.")
    ] = False
    summary: Annotated[Path | None, ci_option("Also write a summary in Markdown.")] = None
    junit: Annotated[Path | None, ci_option("Also write the checks as JUnit XML.")] = None
    exit_zero: Annotated[
        bool, output_option("Exit 0 on any verdict.", commands=f"{TESTERS} scan")
    ] = False
    fresh: Annotated[
        bool, running_option("Train the references anew, even if cached.", commands=SCORERS)
    ] = False

    given: Given = {}  # as `of` got them

    @classmethod
    def of(cls, given: Given) -> Self:
        """Make a request from options, which override the job file that is among them."""
        own = {keys[0]: value for keys, value in given.items() if len(keys) == 1}
        request = checked(cls, own | {"given": given}, "The options")
        return request.with_job(request.job_file)

    def with_job(self, path: Path | None) -> Self:
        """The same options, laid over that job file."""
        content = (read_job(path) if path else Job()).model_dump(exclude_unset=True)
        if any(("job", "unlearn", choice) in self.given for choice in CHOICES):
            for choice in CHOICES:
                content.get("unlearn", {}).pop(choice, None)
        if ("job", "model", "recipe") in self.given:
            content.pop("model", None)
        for keys, value in self.given.items():
            if keys[0] == "job":
                section = content
                for key in keys[1:-1]:
                    section = section.setdefault(key, {})
                section[keys[-1]] = value
        content.setdefault("audit", {}).setdefault("seed", content.get("seed", 0))
        return self.model_copy(update={"job": checked(Job, content, "The options")})
