"""What is to be taken out of a version: people by their ids, a class, or a random fraction."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from privaudit.audit.data import spellings
from privaudit.audit.data.overlap import copied
from privaudit.audit.data.records import Records
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.wording import count
from privaudit.audit.training.split import Split
from privaudit.pipelines.config.job import Unlearn
from privaudit.pipelines.data.readers.ids import HEADINGS, Ids, read_ids
from privaudit.pipelines.dataset.training_set import TrainingSet, check_complete
from privaudit.pipelines.state.lineage import TRAINING_ROLES, Lineage, pseudonyms_of, spellings_of
from privaudit.pipelines.state.people import People
from privaudit.pipelines.state.pseudonyms import NOBODY, Key, among, in_order, within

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

    def roles(self, training_set: TrainingSet, key: Key, *, exact: bool) -> dict[str, np.ndarray]:
        """The pseudonyms for the lineage of a model without these records."""
        old = training_set.lineage
        roles = pseudonyms_of(self.rest, key)
        if not exact:  # records that the file has lost are still in the weights
            for role, rows in training_set.missing.items():
                roles[role] = np.concatenate([roles.get(role, NOBODY), rows])
        before = old.of(*TRAINING_ROLES, "unlearned")
        gone = before[~among(before, np.concatenate(list(roles.values())))]
        roles |= {"removed": old.of("removed"), "inherited": old.of("inherited")}
        roles |= {"removed": np.append(roles["removed"], gone)} if exact else {"unlearned": gone}
        return {role: in_order(rows) for role, rows in roles.items() if len(rows)}

    def in_words(self, training_set: TrainingSet) -> str:
        if self.label is not None:
            return f"the class “{training_set.task.classes[self.label]}”"
        if self.fraction is not None:
            return f"a random {100 * self.fraction:g}%"
        return count(self.records, "record")


def deletions_of(asked: Unlearn, training_set: TrainingSet, key: Key, seed: int) -> list[Deletion]:
    """The deletions that are asked for. Each fraction is drawn from all of the records."""
    if asked.ids is not None:
        columns = training_set.lineage.manifest.columns
        ids = read_ids(asked.ids, (columns.subject, columns.id, *HEADINGS))
        return [_by_ids(ids, training_set, key, exact=asked.exact_ids)]
    if asked.label is not None:
        return [by_class(asked.label, training_set, key)]
    return [_by_fraction(share, training_set, key, seed) for share in dict.fromkeys(asked.fraction)]


def by_pseudonyms(
    listed: Callable[[np.ndarray], np.ndarray], training_set: TrainingSet, key: Key
) -> Deletion:
    return _cut("ids", training_set, key, lambda records: listed(key.rows(records)), listed)


def by_lineage(later: Lineage, training_set: TrainingSet, key: Key) -> Deletion:
    """Whatever the original was trained on, and a later version was not or has unlearned."""
    deletion = by_pseudonyms(
        lambda rows: ~among(rows, later.of(*TRAINING_ROLES)), training_set, key
    )
    if not deletion.records:
        raise InputError(
            "By its lineage this version has all the records of the original. Say what it was to "
            "forget, with --ids or --class."
        )
    return deletion


def by_class(name: str, training_set: TrainingSet, key: Key) -> Deletion:
    task = training_set.task
    if not task.classes:
        raise InputError("The model has no classes. Give --ids or --fraction.")
    if (label := int(task.positions([name])[0])) < 0:
        known = ", ".join(map(str, task.classes[:30])) + (", …" if len(task.classes) > 30 else "")
        raise InputError(f"The model has no class {name!r}. Its classes are {known}.")
    if label not in task.positions(training_set.parts.members.labels):
        raise InputError(
            f"{training_set.model.version} has no training record of the class "
            f"{name!r}.{_from_parent(training_set)}"
        )
    deletion = _cut("class", training_set, key, lambda some: task.positions(some.labels) == label)
    if (canaries := deletion.rest.canaries) is not None:  # one may be planted under that label
        others = canaries.take(task.positions(canaries.wrong_labels) != label)
        deletion = replace(deletion, rest=replace(deletion.rest, canaries=others))
    return replace(deletion, label=label)


def _by_fraction(fraction: float, training_set: TrainingSet, key: Key, seed: int) -> Deletion:
    draws = np.unique(training_set.parts.members.draw("forget", seed))  # one for each person
    if not (wanted := round(fraction * len(draws))):
        raise InputError(
            f"A fraction of {fraction:g} of {len(draws):,} people is nobody. Raise it."
        )
    highest = draws[wanted - 1]
    deletion = _cut(
        "fraction", training_set, key, lambda some: some.draw("forget", seed) <= highest
    )
    return replace(deletion, fraction=fraction)


def _by_ids(ids: Ids, training_set: TrainingSet, key: Key, *, exact: bool) -> Deletion:
    columns = training_set.lineage.manifest.columns
    if (column := columns.subject or columns.id) is None:
        raise InputError(
            "The version's records have no ids. Name their column with --id when it is trained "
            "or declared, or give --class or --fraction."
        )
    ids.check_whole()
    lineage, people = training_set.lineage, _in_every_spelling(ids, training_set, key)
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
    if not matched.any():
        if within(lineage.of("unlearned")["subject"], people.known).any():
            raise InputError(
                f"These ids are not among its training records.{_from_parent(training_set)}"
            )
        raise InputError(
            f"None of the ids is the {column!r} of a record that {training_set.model.version} was "
            "trained on. Check the file and the version."
        )
    deletion = by_pseudonyms(lambda rows: within(rows["subject"], people.known), training_set, key)
    if not matched.all():
        deletion.notes.append(f"No training record has the id on {ids.where(~matched)}.")
    if len(alike):
        deletion.notes.append(
            f"By --exact-ids, {count(len(alike), 'similar id')} in the training set stayed."
        )
    return deletion


def _in_every_spelling(ids: Ids, training_set: TrainingSet, key: Key) -> People:
    listed = {form for text in ids.values for form in spellings.kept(text) | spellings.usual(text)}
    people = People(None, [], key.of_ids(ids.values), spellings=key.spellings(listed))
    return people.with_spellings(spellings_of(training_set.parts, key, training_set.lineage))


def _from_parent(training_set: TrainingSet) -> str:
    if not len(training_set.lineage.of("unlearned")):
        return ""
    return (
        " If an approximate method has taken them out, start from the version that it was made "
        f"from: version {training_set.lineage.manifest.parent_version}."
    )


def _cut(
    by: Literal["ids", "class", "fraction"],
    training_set: TrainingSet,
    key: Key,
    asked: Choose,
    listed: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Deletion:
    """Part the records into those that go and the rest. Erased people go, whatever was asked."""

    def chosen(records: Records) -> np.ndarray:
        erased = training_set.of_erased(key.rows(records)) if training_set.erased else False
        return asked(records) | erased

    parts, missing = training_set.parts, np.concatenate([NOBODY, *training_set.missing.values()])
    gone, rest = parts.where(chosen), parts.where(lambda records: ~chosen(records))
    absent = training_set.of_erased(missing) | (False if listed is None else listed(missing))
    check_complete(training_set, lacking := int((~absent).sum()))
    if not training_set.task.can_learn(rest.members.labels):
        raise InputError("Too few records or classes would be left for a model. Remove fewer.")
    deletion = Deletion(by, gone, rest, missing[absent], of_erased=bool(training_set.erased))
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
