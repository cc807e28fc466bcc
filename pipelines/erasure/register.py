"""The register of erased people. It lives in the model registry, so every machine sees it.

It holds keyed pseudonyms only, as the tags of one registered model that has no versions.
"""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import mlflow
import numpy as np
from mlflow.exceptions import MlflowException
from pydantic import Field, ValidationError

from privaudit.audit.errors import InputError
from privaudit.audit.exhibits import Part
from privaudit.pipelines.erasure.people import ARRAYS, People
from privaudit.pipelines.registry import versions
from privaudit.pipelines.store import Store

NAME = "privaudit-erasures"
DESCRIPTION = (
    "Not a model: privaudit's register of erased people, as keyed pseudonyms. If it is deleted, "
    "they can be trained on again."
)
BYTES_IN_TAG = 3600  # as text they stay under the 5,000 characters of MLflow's column


class Head(Part):
    """What the register says of one case, besides its pseudonyms."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    key_fingerprint: str
    names: list[str] | None
    columns: list[str]
    record_columns: list[str] = []
    accepted: list[str] = []
    # The end of the case's history, so that a history that was cut short shows.
    events: int = 0
    last_digest: str = ""


@dataclass(frozen=True)
class Register:
    heads: dict[str, Head] = field(default_factory=dict)  # by the keyed digest of the reference
    people: dict[str, People] = field(default_factory=dict)

    def __iter__(self) -> Iterator[People]:
        return iter(self.people.values())

    def __bool__(self) -> bool:
        return bool(self.people)


def read_register(store: Store) -> Register:
    """Refuses another key: under it every erased person would look like nobody."""
    register, tags = Register(), _tags()
    for case in (tag.removeprefix("case.") for tag in tags if tag.startswith("case.")):
        try:
            head = Head.model_validate_json(tags[f"case.{case}"])
            ids, rows, contents = (_array(tags, f"{n}.{case}.", kind) for n, kind in ARRAYS.items())
        except (ValidationError, ValueError) as error:
            raise InputError(
                f"The register of erased people, the registered model {NAME}, cannot be read. "
                "Upgrade privaudit, or restore the registry from a backup."
            ) from error
        if not store.has_key or head.key_fingerprint != store.key.fingerprint:
            problem = "this key is another" if store.has_key else "there is no key here"
            raise InputError(
                f"The registry lists erased people under a key, and {problem}, so they could not "
                "be recognised. Set PRIVAUDIT_KEY to the key that their cases were opened with."
            )
        register.heads[case] = head
        register.people[case] = People(
            head.names, head.columns, ids, head.record_columns, rows, contents, head.accepted
        )
    return register


def standing(version: versions.Version, store: Store) -> tuple[str | None, list[str]]:
    """For the gate: why the version is barred, if it is, and what cannot be told."""
    if not (register := read_register(store)):
        return None, []
    lineage = versions.fetch_lineage(version)
    if lineage is not None and lineage.manifest.key_fingerprint != store.key.fingerprint:
        lineage = None
    if lineage is not None and any(len(one.held_by(lineage, version.name)) for one in register):
        return (
            "It was trained on people who have asked to be erased, and --accept-risk does not "
            "change that. Promote the version that `privaudit erase` makes."
        ), []
    concerned = [people for people in register if people.concern(version.name)]
    if any(lineage is None or not one.field_in(lineage.manifest.columns) for one in concerned):
        return None, [
            "People have been erased from this model, and this version has no lineage by their "
            f"ids to show that it is free of them. Attach one: privaudit lineage {version.uri}"
        ]
    return None, []


def enter(store: Store, case: str, people: People, events: int, last_digest: str) -> None:
    """Writes what is new. The head goes last, so a killed run leaves the entry as it was."""
    client, tags, wanted = mlflow.MlflowClient(), _tags(), {}
    if not tags:
        versions.ensure_model(NAME, DESCRIPTION)
    for name in ARRAYS:
        data = getattr(people, name).tobytes()
        for start in range(0, len(data), BYTES_IN_TAG):
            part = data[start : start + BYTES_IN_TAG]
            digest = hashlib.sha256(part).hexdigest()[:16]
            wanted[f"{name}.{case}.{digest}"] = base64.b64encode(part).decode()
    head = Head(
        key_fingerprint=store.key.fingerprint,
        names=people.names,
        columns=people.columns,
        record_columns=people.record_columns,
        accepted=people.accepted,
        events=events,
        last_digest=last_digest,
    )
    wanted[f"case.{case}"] = head.model_dump_json()
    for tag, value in wanted.items():
        if tags.get(tag) != value:
            client.set_registered_model_tag(NAME, tag, value)
    for tag in tags.keys() - wanted.keys():
        if f".{case}." in tag:
            client.delete_registered_model_tag(NAME, tag)


def _tags() -> dict[str, str]:
    try:
        return dict(mlflow.MlflowClient().get_registered_model(NAME).tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return {}


def _array(tags: dict[str, str], prefix: str, kind: np.dtype) -> np.ndarray:
    parts = (base64.b64decode(value) for tag, value in tags.items() if tag.startswith(prefix))
    return np.unique(np.frombuffer(b"".join(parts), dtype=kind))
