"""What a version was trained on and how, and checking an audit's files against that."""

import struct
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from privaudit.audit.context import Claims
from privaudit.audit.exhibits import Part
from privaudit.audit.labels import Task
from privaudit.audit.overlap import copied
from privaudit.audit.records import Records
from privaudit.audit.training.recipe import Recipe
from privaudit.audit.training.sharded import ShardedRecipe
from privaudit.audit.training.split import Split
from privaudit.audit.wording import count
from privaudit.pipelines.files.delimited import plain_name
from privaudit.pipelines.job import Job, Model
from privaudit.pipelines.layout import Layout
from privaudit.pipelines.pseudonyms import NOBODY, Key, among

MANIFEST, PSEUDONYMS = "lineage.json", "pseudonyms.npz"
FEWEST_COVERED = 0.5  # a smaller choice of members may have left out the exposed ones
MOST_STRANGERS = 0.1  # a larger share of unknown records, and it is not this version's file
TRAINING_ROLES = ("members", "validation", "canaries")

Label = bool | int | float | str


class Columns(Part):
    id: str | None
    subject: str | None
    label: str
    features: list[str]

    @classmethod
    def of(cls, layout: Layout) -> "Columns":
        features = list(layout.features)
        return cls(id=layout.id, subject=layout.subject, label=layout.label, features=features)


class Removal(Part):
    """How a version came from its parent."""

    method: str
    exact: bool
    parameters: dict[str, Any] = {}
    by: Literal["ids", "class", "fraction"]
    label: Label | None = None
    fraction: float | None = None
    seed: int  # of the draw, and of the method
    records: int
    seconds: float | None = None


class Manifest(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    job: Job
    references: Model | None  # the job's model as it turned out: the best epoch, the logged recipe
    columns: Columns
    parent_version: str | None = None
    updated_from: str | None = None  # the URI of the version that the last update went on from
    removal: Removal | None = None
    built_on: list[
        str
    ] = []  # digests of the models it went on from, in a way that no recipe repeats
    forgotten_classes: list[Label] = []  # here or in an ancestor
    declared: bool = False  # the members are those that a user named
    shards: list[str] = []  # a keyed digest of each shard's records
    source_digest: str
    model_digest: str
    key_fingerprint: str
    claims: Claims = Claims()


@dataclass(frozen=True)
class Lineage:
    manifest: Manifest
    # By role. The training roles shaped the weights. So did "inherited", through a model that this
    # one was fine-tuned from, and "unlearned", whom an approximate method then took out.
    # "removed" were left out of an exact retraining.
    pseudonyms: dict[str, np.ndarray]

    def of(self, *roles: str) -> np.ndarray:
        return np.concatenate([self.pseudonyms.get(role, NOBODY) for role in roles])

    @property
    def held(self) -> np.ndarray:
        """Everyone who shaped the weights."""
        return self.of(*(role for role in self.pseudonyms if role != "removed"))

    def save(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")
        np.savez(folder / PSEUDONYMS, allow_pickle=False, **self.pseudonyms)

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / MANIFEST).exists() and (folder / PSEUDONYMS).exists()

    @classmethod
    def load(cls, folder: Path, *, mapped: bool = False) -> "Lineage":
        """`mapped` leaves the pseudonyms on disk, for a search through many versions."""
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
        with np.load(folder / PSEUDONYMS) as arrays:
            read = partial(_mapped, arrays.zip) if mapped else arrays.get
            return cls(manifest, {role: read(role) for role in arrays.files})


def _mapped(archive: zipfile.ZipFile, role: str) -> np.ndarray:
    """np.load maps no archive, although np.savez stores each array as it is."""
    entry = archive.getinfo(f"{role}.npy")
    with archive.open(entry) as file, Path(str(archive.filename)).open("rb") as raw:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        raw.seek(entry.header_offset + 26)  # the lengths of the entry's name and extra field
        start = entry.header_offset + 30 + sum(struct.unpack("<HH", raw.read(4))) + file.tell()
        return np.memmap(raw, dtype, "r", start, shape) if shape[0] else np.empty(0, dtype)


def pseudonyms_of(parts: Split, key: Key) -> dict[str, np.ndarray]:
    seen = {"members": parts.members, "validation": parts.validation}
    if parts.canaries is not None:
        seen["canaries"] = parts.canaries.records.take(parts.canaries.included)
    return {role: key.pseudonyms(records) for role, records in seen.items()}


def shard_digests(recipe: Recipe | None, records: Records, key: Key) -> list[str]:
    shards = recipe.shards(records) if isinstance(recipe, ShardedRecipe) else []
    return [key.digest(shard.digest()) for shard in shards]


def outside_classes(records: Records, classes: list[Label]) -> np.ndarray:
    return Task(tuple(classes)).positions(records.labels) < 0


@dataclass(frozen=True)
class Checked:
    members: Records
    non_members: Records
    standing: str  # for the provenance: how far the members are known to be the members
    notes: list[str]
    doubts: list[str]


def check_sets(
    members: Records,
    non_members: Records,
    lineage: Lineage | None,
    layout: Layout,
    key: Key,
    *,
    supplied: bool,
) -> Checked:
    """Leave out what the lineage contradicts. `supplied` members were given by the user."""
    if not len(members) and lineage is None:
        return Checked(members, non_members, "none were given", [], [])
    if lineage is None or lineage.manifest.key_fingerprint != key.fingerprint:
        why = (
            "The version has no lineage"
            if lineage is None
            else "The version's lineage was made with another key, so it is unknown"
        )
        remedy = "" if lineage is None else " Set PRIVAUDIT_KEY to the key of the training run."
        return Checked(
            members,
            non_members,
            "declared",
            [f"{why}: the members are as declared, and could not be checked.{remedy}"],
            [],
        )

    trained, every = lineage.pseudonyms["members"], lineage.held
    if len(lineage.of("removed", "unlearned")):  # the file still has what was taken out
        rows, gone = key.rows(members), lineage.manifest.forgotten_classes
        members = members.take(
            among(rows, trained) | ~among(rows, lineage.of("removed", "unlearned"))
        )
        members = members.take(outside_classes(members, gone))
        non_members = non_members.take(outside_classes(non_members, gone))
    notes, doubts, columns = [], [], lineage.manifest.columns
    contents = key.of_contents(members)
    real, strangers = np.isin(contents, trained["content"]), ~np.isin(contents, every["content"])

    outside = key.of_contents(non_members)
    seen = np.isin(outside, copied(every["content"], outside))
    for what, then, now, ids in (
        ("record", columns.id, layout.id, non_members.ids),
        ("subject", columns.subject, layout.subject, non_members.subjects),
    ):
        if ids is not None and then is not None and plain_name(then) == plain_name(now):
            seen |= np.isin(key.of_ids(ids), every[what])
        elif then is not None:
            notes.append(
                f"The lineage knows each {what} by the column {then!r}, which this audit does not "
                "use; by that column the files are unknown."
            )

    if not real.all():
        notes.append(
            f"{count(int((~real).sum()), 'member')} were left out, because the lineage shows no "
            "training on them."
        )
    if seen.any():
        notes.append(
            f"{count(int(seen.sum()), 'non-member')} were left out, because the lineage shows "
            "that training saw them."
        )
    if (covered := np.isin(trained["content"], contents).mean()) < 1:
        notes.append(
            f"The members cover {np.floor(covered * 1000) / 1000:.1%} of the records that this "
            "version was trained on."
        )
    if strangers.mean() > (MOST_STRANGERS if supplied else 0.5):
        doubts.append(f"{strangers.mean():.0%} of the members are not in this version's lineage.")
    elif covered < FEWEST_COVERED:
        doubts.append(
            f"Only {covered:.0%} of the records that this version was trained on were audited."
        )
    standing = "checked against " + (
        "a declared lineage" if lineage.manifest.declared else "lineage"
    )
    return Checked(members.take(real), non_members.take(~seen), standing, notes, doubts)
