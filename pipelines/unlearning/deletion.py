"""What is to be taken out of a version: people by their ids, a class, or a random fraction."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from privaudit.audit.errors import InputError
from privaudit.audit.overlap import copied
from privaudit.audit.records import Records
from privaudit.audit.training.split import Split
from privaudit.audit.wording import count
from privaudit.pipelines import spellings
from privaudit.pipelines.erasure.people import People
from privaudit.pipelines.files.ids import HEADINGS, Ids, read_ids
from privaudit.pipelines.job import Unlearn
from privaudit.pipelines.lineage import TRAINING_ROLES, Lineage, spellings_of
from privaudit.pipelines.pseudonyms import NOBODY, Key, among, within
from privaudit.pipelines.unlearning.holdings import Holdings, check_complete

Choose = Callable[[Records], np.ndarray]


@dataclass(frozen=True)
class Deletion:
    by: Literal["ids", "class", "fraction"]
    gone: Split
    rest: Split
    absent: np.ndarray  # pseudonyms of records that are to go, and that the files no longer have
    label: int | None = None  # the class's position
    fraction: float | None = None
    of_erased: bool = False  # people of the register are among those who go
    notes: list[str] = field(default_factory=list)

    @property
    def records(self) -> int:
        return len(self.gone.training) + len(self.gone.validation) + len(self.absent)

    def in_words(self, holdings: Holdings) -> str:
        if self.label is not None:
            return f"the class “{holdings.task.classes[self.label]}”"
        if self.fraction is not None:
            return f"a random {100 * self.fraction:g}%"
        return count(self.records, "record")


def deletions_of(asked: Unlearn, holdings: Holdings, key: Key, seed: int) -> list[Deletion]:
    """Each fraction is drawn from all of the original's records."""
    if asked.ids is not None:
        columns = holdings.lineage.manifest.columns
        ids = read_ids(asked.ids, (columns.subject, columns.id, *HEADINGS))
        return [_by_ids(ids, holdings, key, exact=asked.exact_ids)]
    if asked.label is not None:
        return [by_class(asked.label, holdings, key)]
    return [_by_fraction(share, holdings, key, seed) for share in dict.fromkeys(asked.fraction)]


def by_pseudonyms(
    listed: Callable[[np.ndarray], np.ndarray], holdings: Holdings, key: Key
) -> Deletion:
    return _cut("ids", holdings, key, lambda records: listed(key.rows(records)), listed)


def by_lineage(later: Lineage, holdings: Holdings, key: Key) -> Deletion:
    """Whatever the original was trained on, and a later version was not or has unlearned."""
    deletion = by_pseudonyms(lambda rows: ~among(rows, later.of(*TRAINING_ROLES)), holdings, key)
    if not deletion.records:
        raise InputError(
            "By its lineage this version has all the records of the original. Say what it was to "
            "forget, with --ids or --class."
        )
    return deletion


def by_class(name: str, holdings: Holdings, key: Key) -> Deletion:
    task = holdings.task
    if task.is_regression:
        raise InputError("The model has no classes. Give --ids or --fraction.")
    if (label := int(task.positions([name])[0])) < 0:
        known = ", ".join(map(str, task.classes[:30])) + (", …" if len(task.classes) > 30 else "")
        raise InputError(f"The model has no class {name!r}. Its classes are {known}.")
    if label not in task.positions(holdings.parts.members.labels):
        raise InputError(
            f"{holdings.opened.version} has no training record of the class "
            f"{name!r}.{_from_parent(holdings)}"
        )
    deletion = _cut("class", holdings, key, lambda some: task.positions(some.labels) == label)
    if (canaries := deletion.rest.canaries) is not None:  # one may be planted under that label
        others = canaries.take(task.positions(canaries.wrong_labels) != label)
        deletion = replace(deletion, rest=replace(deletion.rest, canaries=others))
    return replace(deletion, label=label)


def _by_fraction(fraction: float, holdings: Holdings, key: Key, seed: int) -> Deletion:
    draws = np.unique(holdings.parts.members.draw("forget", seed))  # one for each person
    if not (wanted := round(fraction * len(draws))):
        raise InputError(
            f"A fraction of {fraction:g} of {len(draws):,} people is nobody. Raise it."
        )
    highest = draws[wanted - 1]
    deletion = _cut("fraction", holdings, key, lambda some: some.draw("forget", seed) <= highest)
    return replace(deletion, fraction=fraction)


def _by_ids(ids: Ids, holdings: Holdings, key: Key, *, exact: bool) -> Deletion:
    columns = holdings.lineage.manifest.columns
    if (column := columns.subject or columns.id) is None:
        raise InputError(
            "The version's records have no ids. Name their column with --id when it is trained "
            "or declared, or give --class or --fraction."
        )
    ids.check_whole()
    lineage, people = holdings.lineage, _in_every_spelling(ids, holdings, key)
    trained, asked = lineage.of(*TRAINING_ROLES)["subject"], key.spellings(ids.values)
    present = people.spellings[within(people.spellings["exact"], trained)]
    if len(alike := present[~people.are(present)]) and not exact:
        forms = (key.spellings(spellings.kept(text))["loose"] for text in ids.values)
        unsure = np.array([np.isin(alike["loose"], own).any() for own in forms])
        raise InputError(
            f"What stands on {ids.where(unsure)} matches a training record only in another "
            "letter case, or but for accents, spaces, leading zeros or rounding. If that is the "
            "same person, add the data's spelling to the file. If not, give --exact-ids."
        )
    matched = within(asked["canonical"], present["canonical"])
    if not matched.any() and within(lineage.of("unlearned")["subject"], people.known).any():
        raise InputError(f"These ids are not among its training records.{_from_parent(holdings)}")
    if not matched.any():
        raise InputError(
            f"None of the ids is the {column!r} of a record that {holdings.opened.version} was "
            "trained on. Check the file and the version."
        )
    deletion = by_pseudonyms(lambda rows: within(rows["subject"], people.known), holdings, key)
    if not matched.all():
        deletion.notes.append(f"No training record has the id on {ids.where(~matched)}.")
    if len(alike):
        deletion.notes.append(
            f"By --exact-ids, {count(len(alike), 'similar id')} in the training set stayed."
        )
    return deletion


def _in_every_spelling(ids: Ids, holdings: Holdings, key: Key) -> People:
    listed = {form for text in ids.values for form in spellings.kept(text) | spellings.usual(text)}
    people = People(None, [], key.of_ids(ids.values), spellings=key.spellings(listed))
    return people.with_spellings(spellings_of(holdings.parts, key, holdings.lineage))


def _from_parent(holdings: Holdings) -> str:
    if not len(holdings.lineage.of("unlearned")):
        return ""
    return (
        " If an approximate method has taken them out, start from the version that it was made "
        f"from: version {holdings.lineage.manifest.parent_version}."
    )


def _cut(
    by: Literal["ids", "class", "fraction"],
    holdings: Holdings,
    key: Key,
    asked: Choose,
    listed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Deletion:
    """Erased people go too, whatever was asked."""

    def chosen(records: Records) -> np.ndarray:
        erased = holdings.of_erased(key.rows(records)) if holdings.erased else False
        return asked(records) | erased

    parts, missing = holdings.parts, np.concatenate([NOBODY, *holdings.missing.values()])
    gone, rest = parts.where(chosen), parts.where(lambda records: ~chosen(records))
    absent = holdings.of_erased(missing) | (False if listed is None else listed(missing))
    check_complete(holdings, lacking := int((~absent).sum()))
    if len(rest.members) < 2 or (
        not holdings.task.is_regression and len(set(rest.members.labels)) < 2
    ):
        raise InputError("Too few records or classes would be left for a model. Remove fewer.")
    deletion = Deletion(by, gone, rest, missing[absent], of_erased=bool(holdings.erased))
    if lacking:
        deletion.notes.append(
            f"The data file no longer has {count(lacking, 'other training record')}, so every "
            "retraining left those out as well."
        )
    if len(twins := copied(rest.members.contents, gone.members.contents)):
        deletion.notes.append(
            f"Copies of {count(len(twins), 'forgotten record')} stay in the training set under "
            "other ids, so the model goes on knowing them."
        )
    return deletion
