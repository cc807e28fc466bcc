"""How an audit is carried out."""

import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from privaudit.audit.schema.options import (
    ATTACKS,
    LANGUAGE,
    OUTPUT,
    RUNNING,
    Option,
    as_name,
    listed,
    pairs,
)
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.personal import Languages, Patterns, PersonalData

TRAINERS = "train audit unlearn verify erase scan"
Release = Literal["answers", "files"]  # what is handed out
TypedRelease = Annotated[Release, BeforeValidator(lambda typed: as_name(str(typed)))]


class Settings(Part):
    checks: Annotated[
        list[str] | None,
        Option(
            "Default: the policy's, with extraction for a language model and link for a graph.",
            *(ATTACKS, "NAME,…|all", "audit scan"),
            parse=listed,
        ),
    ] = None
    release: Annotated[
        TypedRelease | None,
        Option(
            "What is handed out, and so which verdict decides. Default: the policy's, or answers.",
            *(OUTPUT, "answers|files", "audit scan promote"),
        ),
    ] = None
    skip_advisory: Annotated[
        bool, Option("Leave out model_file where it has no say.", ATTACKS, commands="audit scan")
    ] = False
    attacks: Annotated[
        list[str] | None,
        Option("Attacks to run. 'default,shadow' adds one.", ATTACKS, "NAME,…|all", parse=listed),
    ] = None
    references: Annotated[
        NonNegativeInt | None,
        Option("Default: 4, or 12 quick ones; twice that if the verdict is open.", ATTACKS, "N"),
        Option(
            "Models to retrain without the records. Default: 3.",
            ATTACKS,
            "N",
            "unlearn verify erase",
        ),
    ] = Field(default=None, le=1000)
    full_references: Annotated[
        bool, Option("Train a network's references for all its epochs.", ATTACKS)
    ] = False
    fpr_budget: Annotated[
        float, Option("False alarms that tuned thresholds allow. Default: 0.01.", ATTACKS, "RATE")
    ] = Field(default=0.01, gt=0, le=0.25)
    query_budget: Annotated[
        int, Option("Queries a record in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = Field(default=1000, ge=100)
    boundary_records: Annotated[
        int, Option("Records in the boundary attack. Default: 1000.", ATTACKS, "N")
    ] = Field(default=1000, ge=100)
    shadow_updates: Annotated[
        int | None,
        Option("Updates that the update check practises on. Default: 3000.", ATTACKS, "N"),
    ] = Field(default=None, ge=100, le=20_000)

    base: Annotated[
        str | None,
        Option("The model that it was fine-tuned from, if it does not say.", LANGUAGE, "MODEL"),
    ] = None
    compare: Annotated[
        list[str] | None,
        Option(
            "A small and a medium model to rank by. Default: the base.",
            LANGUAGE,
            "MODEL,…",
            parse=listed,
        ),
    ] = Field(default=None, max_length=2)
    samples: Annotated[
        NonNegativeInt | None, Option("For each sampler. Default: 32.", LANGUAGE, "N")
    ] = None
    sample_tokens: Annotated[int | None, Option("Default: 256.", LANGUAGE, "N")] = Field(
        default=None, ge=16
    )
    most_texts: Annotated[
        int | None, Option("Test only so many texts, for a quick look.", LANGUAGE, "N")
    ] = Field(default=None, ge=25)
    languages: Annotated[
        Languages | None,
        Option(
            "Of the names and numbers to find, besides English.", LANGUAGE, "de,…", parse=listed
        ),
    ] = None
    patterns: Annotated[
        Patterns | None,
        Option(
            "A kind of secret of your own. May repeat.",
            *(LANGUAGE, "NAME=REGEX", "audit", "--pattern"),
            parse=pairs,
            repeats=True,
            masked=True,
        ),
    ] = None

    seed: Annotated[int, Option("Default: 0.", RUNNING, "N", TRAINERS)] = Field(
        default=0, ge=0, lt=2**31
    )
    workers: Annotated[
        PositiveInt | None, Option("Cores to use. Default: all.", RUNNING, "N", TRAINERS)
    ] = None
    device: Annotated[
        str | None,
        Option(
            "For torch models. Default: a GPU if there is one.",
            RUNNING,
            "NAME",
            f"{TRAINERS} lineage",
        ),
    ] = None
    env_manager: Annotated[
        Literal["auto", "local", "uv"] | None,
        Option(
            "Where the model runs. auto builds its own environment if its libraries differ.",
            *(RUNNING, "auto|local|uv", "audit scan verify lineage"),
        ),
    ] = None
    ray: Annotated[
        str | None,
        Option("Train on the Ray cluster at HOST:PORT, or 'auto'.", RUNNING, "ADDRESS", TRAINERS),
    ] = None

    @property
    def personal_data(self) -> PersonalData:
        return PersonalData(languages=self.languages, patterns=self.patterns)

    def that_shape_the_result(self) -> dict[str, str | int | float]:
        no_figure = {"workers", "device", "ray", "release", "skip_advisory"}
        chosen = self.model_dump(exclude=no_figure, exclude_none=True)
        if self.patterns is not None:  # one may spell a secret out
            chosen["patterns"] = hashlib.sha256(repr(self.patterns).encode()).hexdigest()[:16]
        return {k: ",".join(v) if isinstance(v, list) else v for k, v in chosen.items()}
