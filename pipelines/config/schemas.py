"""The JSON Schemas of what users write and read."""

import json
from collections.abc import Callable

from pydantic import create_model

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.policy import written_policy
from privaudit.audit.schema.result import Result
from privaudit.pipelines.config.job import Job

DOCUMENTS: dict[str, Callable[[], type[Part]]] = {
    "job": lambda: Job,
    "policy": written_policy,
    "result": lambda: create_model("Result", __base__=Result, policy=(written_policy(), ...)),
}


def schema_of(name: str) -> str:
    if name.lower() not in DOCUMENTS:
        raise InputError(f"There is no schema {name!r}. Choose from: {', '.join(DOCUMENTS)}.")
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(draft | DOCUMENTS[name.lower()]().model_json_schema(), indent=1)
