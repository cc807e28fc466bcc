"""Checking an audit's members and non-members against the version's lineage."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from privaudit.audit.data.overlap import copied
from privaudit.audit.data.records import Records
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.wording import count
from privaudit.audit.training.split import Split
from privaudit.pipelines.data.columns import Layout
from privaudit.pipelines.data.readers.delimited import plain_name
from privaudit.pipelines.data.readers.digests import source_digest
from privaudit.pipelines.state.lineage import Lineage, outside_classes
from privaudit.pipelines.state.pseudonyms import Key, among

MOST_STRANGERS = 0.1  # a larger share of unknown records, and it is not this version's file
NO_LINEAGE = "The version has no lineage: the members are as declared, and could not be checked."
OTHER_KEY = (
    "The version's lineage was made with another key, so it is unknown: the members are as "
    "declared, and could not be checked. Set PRIVAUDIT_KEY to the key of the training run."
)
CHANGED_FILE = Doubt(
    "The data file has changed since training, and without the key the members cannot be picked "
    "out of it."
)


class Assurance(StrEnum):
    """How far the members are known to be the members, as the provenance says it."""

    NONE, DECLARED = "none were given", "declared"
    DECLARED_LINEAGE, LINEAGE = "checked against a declared lineage", "checked against lineage"


@dataclass(frozen=True)
class CheckedMembers:
    members: Records
    non_members: Records
    assurance: Assurance
    notes: list[str]
    doubts: list[Doubt]
    covered: float = 1.0  # the share of the lineage's members that are among these

    @property
    def have_lineage(self) -> bool:
        return self.assurance in (Assurance.LINEAGE, Assurance.DECLARED_LINEAGE)


def check_members(
    parts: Split, lineage: Lineage | None, layout: Layout, key: Key, source: Path | None
) -> CheckedMembers:
    """Leave out what the lineage contradicts. `source` is the file that was split, if one was."""
    members, non_members = parts.members, parts.held_out
    if not len(members) and lineage is None:
        return CheckedMembers(members, non_members, Assurance.NONE, [], [])
    if lineage is None or lineage.manifest.key_fingerprint != key.fingerprint:
        note = NO_LINEAGE if lineage is None else OTHER_KEY
        # Under any key, a lineage says how many they were.
        known = len(np.unique(lineage.pseudonyms["members"]["content"])) if lineage else 0
        share = min(len(np.unique(members.contents)) / known, 1.0) if known else 1.0
        moved = lineage and source and source_digest(source) != lineage.manifest.source_digest
        doubts = [CHANGED_FILE] if moved else []
        return CheckedMembers(members, non_members, Assurance.DECLARED, [note], doubts, share)

    trained, every = lineage.pseudonyms["members"], lineage.held
    if len(taken_out := lineage.of("removed", "unlearned")):  # the file still has them
        rows, gone = key.rows(members), lineage.manifest.forgotten_classes
        members = members.take(among(rows, trained) | ~among(rows, taken_out))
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
    if (covered := float(np.isin(trained["content"], contents).mean())) < 1:
        notes.append(
            f"The members cover {np.floor(covered * 1000) / 1000:.1%} of the records that this "
            "version was trained on."
        )
    if (share := strangers.mean()) > (MOST_STRANGERS if source is None else 0.5):
        doubts.append(Doubt(f"{share:.0%} of the members are not in this version's lineage."))
    standing = Assurance.DECLARED_LINEAGE if lineage.manifest.declared else Assurance.LINEAGE
    return CheckedMembers(
        members.take(real), non_members.take(~seen), standing, notes, doubts, covered
    )
