"""The register of erased people. It lives in the model registry, so every machine sees it.

It holds keyed pseudonyms only, as the tags of one registered model that has no versions.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import Field, ValidationError

from privaudit.audit.data.records import Records
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.result import ModelInfo
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.registry import locations, versions
from privaudit.pipelines.registry.servers import foreign_registry
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.client import Client
from privaudit.pipelines.state.people import REGISTERED, People, Scope, erased_in
from privaudit.pipelines.state.pseudonyms import Key, within
from privaudit.pipelines.state.store import Store
from privaudit.pipelines.state.workspace import Workspace

NAME = "privaudit-erasures"
DESCRIPTION = (
    "Not a model: privaudit's register of erased people, as keyed pseudonyms. If it is deleted, "
    "they can be trained on again."
)
LONGEST_TAG, BYTES_IN_TAG = 4800, 3600  # MLflow's column takes 5,000 characters
DESCRIBING = ("names", "columns", "record_columns", "accepted", "scope")  # in People and in Head
BARRED = (
    "It was trained on people who have asked to be erased, and --accept-risk does not change "
    "that. Promote the version that `privaudit erase` makes."
)


class Head(Part):
    """What the register says of one case."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    key_fingerprint: str
    names: list[str] | None
    columns: list[str]
    record_columns: list[str] = []
    accepted: list[str] = []
    scope: Scope = Scope()
    # The end of the case's history, so that a history that was cut short shows.
    events: int = 0
    last_digest: str = ""
    arrays: dict[str, str] = {}  # in base 64, if they fit in. Otherwise they have tags of their own


@dataclass(frozen=True)
class Register:
    heads: dict[str, Head] = field(default_factory=dict)  # by the keyed digest of the reference
    # Cases that are searched for in the same way stand together, so that a search is one pass.
    people: list[People] = field(default_factory=list)

    def __iter__(self) -> Iterator[People]:
        return iter(self.people)

    def __bool__(self) -> bool:
        return bool(self.people)


def read_register(workspace: Workspace) -> Register:
    """Read the register. Another key is refused: under it nobody erased would be recognised."""
    heads, parts, alike = dict[str, Head](), defaultdict(list), defaultdict(list)
    try:
        for tag, value in _tags(workspace.client).items():
            name, _, rest = tag.partition(".")
            if name == "case":
                heads[rest] = Head.model_validate_json(value)
            elif name in REGISTERED:
                parts[name, rest.partition(".")[0]].append(base64.b64decode(value))
        for case, head in heads.items():
            alike[head.model_dump_json(exclude={"events", "last_digest", "arrays"})].append(case)
            for name, value in head.arrays.items():
                parts[name, case] = [base64.b64decode(value)]
        people = [_people(heads[cases[0]], cases, parts) for cases in alike.values()]
    except (ValidationError, ValueError) as error:
        raise InputError(
            f"The register of erased people, the registered model {NAME}, cannot be read. "
            "Upgrade privaudit, or restore the registry from a backup."
        ) from error
    keys, store = {head.key_fingerprint for head in heads.values()}, workspace.store
    if keys and (not store.has_key or keys != {store.key.fingerprint}):
        problem = "this key is another" if store.has_key else "there is no key here"
        raise InputError(
            f"The registry lists erased people under a key, and {problem}, so they could not "
            "be recognised. Set PRIVAUDIT_KEY to the key that their cases were opened with."
        )
    return Register(heads, people)


def _people(head: Head, cases: list[str], parts: dict[tuple[str, str], list[bytes]]) -> People:
    fields = {name: getattr(head, name) for name in DESCRIBING}
    for name, kind in REGISTERED.items():
        data = b"".join(part for case in cases for part in parts.get((name, case), ()))
        fields[name] = np.frombuffer(data, kind)
    return People(**fields)


def erasure_bar(
    workspace: Workspace, version: VersionRef, info: ModelInfo
) -> tuple[str | None, list[str]]:
    """For the gate: why the version is barred, if it is, and what cannot be told.

    `info` has the digests of the version's files as they are now.
    """
    if not (register := read_register(workspace)):
        return None, []
    lineage, name = versions.fetch_lineage(version), version.name
    if lineage and not lineage.is_trusted(workspace.key, info.digest, info.weights_digest):
        lineage = None
    digests = workspace.key.of_digests([info.digest, info.weights_digest])
    for people in register:
        if lineage is not None and len(people.held_by(lineage, name)):
            return BARRED, []
        if not people.can_be_cleared_by(lineage) and within(digests, people.weights).any():
            return BARRED, []
    concerned = [people for people in register if people.concern(name)]
    if any(lineage is None or not one.field_in(lineage.manifest.columns) for one in concerned):
        return None, [
            "People have been erased from this model, and this version has no lineage by their "
            f"ids to show that it is free of them. Attach one: privaudit lineage {version.uri}"
        ]
    if lineage is not None and any(len(one.undecided_in(lineage, name)) for one in concerned):
        return None, [
            "It was trained on an id that may be an erased person's. Their case asks whether it "
            "is: see `privaudit cases`, and answer with `privaudit cases decide`."
        ]
    return None, []


def enter(workspace: Workspace, case: str, people: People, events: int, last_digest: str) -> None:
    """Write what is new of a case. The head goes last, so a killed run leaves the entry intact."""
    tags = _tags(client := workspace.client)
    wanted = tags_of(workspace.store, case, people, events, last_digest)
    if not tags:
        versions.ensure_model(client, NAME, DESCRIPTION)
    for tag, value in wanted.items():
        if tags.get(tag) != value:
            client.set_registered_model_tag(NAME, tag, value)
    for tag in tags.keys() - wanted.keys():
        if f".{case}." in tag:
            client.delete_registered_model_tag(NAME, tag)


def tags_of(
    store: Store, case: str, people: People, events: int, last_digest: str
) -> dict[str, str]:
    """One case's entry, with its head last. A small one is a single tag, which is quicker read."""
    arrays = {name: data for name in REGISTERED if (data := getattr(people, name).tobytes())}
    head = Head(
        key_fingerprint=store.key.fingerprint,
        **{name: getattr(people, name) for name in DESCRIBING},
        events=events,
        last_digest=last_digest,
    )
    whole = head.model_copy(update={"arrays": {n: _text(data) for n, data in arrays.items()}})
    if len(text := whole.model_dump_json()) <= LONGEST_TAG:
        return {f"case.{case}": text}
    tags = {}
    for name, data in arrays.items():
        for start in range(0, len(data), BYTES_IN_TAG):
            part = data[start : start + BYTES_IN_TAG]
            tags[f"{name}.{case}.{hashlib.sha256(part).hexdigest()[:16]}"] = _text(part)
    return tags | {f"case.{case}": head.model_dump_json()}


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _tags(client: Client) -> dict[str, str]:
    if foreign_registry(client.registry_uri):  # erasure is refused there, so nobody is listed
        return {}
    with locations.unless_missing():
        return dict(client.get_registered_model(NAME).tags)
    return {}


def not_erased(
    register: Register, name: str, key: Key, file: DataFile, records: Records
) -> np.ndarray:
    return ~erased_in(register, file, records, name, key)
