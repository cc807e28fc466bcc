"""The part of a result that is about an erasure request."""

from datetime import date
from typing import Literal

from privaudit.audit.exhibits import Part

CopyKind = Literal["weights", "checkpoints", "references", "features", "files", "scratch", "source"]


class Copy(Part):
    """Something that holds the records, or was computed from them."""

    kind: CopyKind
    what: str
    # "to_destroy" is what a purge will take. "yours" is what only its owner may touch.
    state: Literal["to_destroy", "in_service", "waiting", "yours", "destroyed", "declared_gone"]
    note: str = ""


class Listed(Part):
    """A model version, as the search found it."""

    name: str
    version: str | None = None  # None for weights that no version points to
    standing: Literal["holds", "unknown", "clean"]
    records: int = 0
    aliases: list[str] = []  # and live stages
    declared: bool = False  # its lineage is an operator's word
    unlearned: bool = False  # an approximate method has taken the records out of it
    parent: str | None = None


class Replacement(Part):
    name: str
    version: str
    digest: str | None = None
    original: str  # the version that it stands in for
    method: str | None = None  # None if its owner made it
    exact: bool
    declared: bool = False  # that it was trained without the records is its owner's word
    start: str
    seed: int | None = None
    run_id: str | None = None
    made: date
    audit: str | None = None  # the verdict of its own audit


class Erasure(Part):
    case: str
    state: Literal["no_match", "open", "closed"]
    matched_records: int
    due: date
    affected_versions: list[str]
    copies: list[Copy]  # that remain
    destroyed: list[Copy] = []
    received: date
    extended_on: date | None = None
    extension_reason: str | None = None
    erased_on: date | None = None  # when the last copy was gone
    answered_on: date | None = None
    signed_by: str | None = None
    signed_on: date | None = None
    ids: int
    duplicates: int = 0  # of the matched records, those that stand under another id
    untrained: int = 0  # further records in the data files, which no version was trained on
    unknown_versions: list[str] = []
    versions: list[Listed] = []
    replacements: list[Replacement] = []
    actions: list[str] = []
    answer: str = ""  # a paragraph for the person
    digest: str = ""  # keyed, of this result
