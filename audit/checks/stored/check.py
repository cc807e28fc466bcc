"""Whether the model's files hold training records, which anyone with the files can read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from privaudit.audit.checks.stored.contents import SHORTEST_TEXT, Holding, holdings
from privaudit.audit.checks.stored.matching import Matcher
from privaudit.audit.checks.table import finding_of
from privaudit.audit.context import Context
from privaudit.audit.exhibits import Bars, Series, Table
from privaudit.audit.records import Records, join
from privaudit.audit.result import Estimate, Finding
from privaudit.audit.stats.intervals import beyond_chance, binomial
from privaudit.audit.wording import count

SHORTEST_WHOLE_TEXT = 24  # a shorter one may be just a word of a vocabulary


@dataclass(frozen=True)
class Found:
    place: str
    records: int  # of the training set, beyond what chance explains
    members: np.ndarray
    non_members: np.ndarray


def check_stored_records(context: Context) -> Finding:
    members = context.aids.trained_on or context.members
    found = list(_search(context, members))
    stored = [one for one in found if one.records]
    theirs = np.any([one.members for one in stored], axis=0).sum()
    control = np.any([one.non_members for one in stored], axis=0).sum()
    # Places may hold the same people, and a person's twins match too.
    total = max([min(theirs, sum(one.records for one in stored)), *(one.records for one in stored)])
    limit, size = context.policy.stored_records.stored_records, len(members)
    rate = binomial(min(total / size, 1), size)
    metrics = {
        "stored_records": Estimate.of((total, total, total), limit),
        "stored_rate": Estimate.of(rate),
    }
    places = ", ".join(dict.fromkeys(one.place for one in stored))
    outsiders = max(len(context.non_members), 1)
    chart = Bars(
        title="Records found inside the model",
        caption=(
            "The model's arrays, tables, texts and input example were searched for every record. "
            "Non-members match too if the rows are from before the split, or by chance."
        ),
        x_label="Share of the records",
        categories=["Members", "Non-members"],
        series=[Series.of("Found", [rate, binomial(control / outsiders, outsiders)])],
    )
    table = Table(
        title="Where they are",
        caption="Whoever gets the model's files can read these without any attack.",
        columns=["Place", "Training records", "Non-members that match"],
        rows=[[one.place, f"{one.records:,}", f"{one.non_members.sum():,}"] for one in stored],
    )
    return finding_of(
        "stored_records",
        status=metrics["stored_records"].status,
        reason=f"The model holds {count(int(total), 'training record')} outright, in {places}."
        if total
        else "No training record stands in the model's files.",
        next_step=(
            "Do not release this version. Log it with a made-up input example and without data "
            "files, or use a kind of model that keeps no rows."
        )
        * bool(total > limit),
        metrics=metrics,
        exhibits=[chart, table] if stored else [chart],
        warnings=[
            f"A record that was not trained on stands in {one.place}. It is personal data too."
            for one in found
            if one.place in context.bundled and not one.records and one.non_members.any()
        ],
    )


def _search(context: Context, members: Records) -> Iterator[Found]:
    everyone, native = join([members, context.non_members]), context.target.native
    matcher, texts = Matcher(everyone), defaultdict[str, set[str]](set)
    held, nobody = list[Holding](), np.zeros(len(everyone), dtype=bool)
    if native.language is None:
        held += holdings([native.model, native.network and native.network.encoder])
    for place, content in context.bundled.items():
        held += holdings(content, place)

    def sides(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return flags[: len(members)], flags[len(members) :]

    for one in held:
        if isinstance(one.content, str):
            texts[one.place].add(one.content)
            continue
        flags, by_chance = matcher.matches(one.content, one.view) or (nobody, False)
        ours, others = sides(flags)
        records = beyond_chance(ours, others) if by_chance else int(ours.sum())
        records = one.content.shape[0] if one.by_design else min(records, one.content.shape[0])
        if records or others.any():
            yield Found(one.place, records, ours, others)
    names = list(_own_texts(everyone)) if texts else []
    known = set().union(*(column.tolist() for column in names))
    for place, some in texts.items():
        if shared := some & known:
            flags = nobody.copy()
            for column in names:
                flags[column.index[column.isin(shared)]] = True
            yield Found(place, int(sides(flags)[0].sum()), *sides(flags))


def _own_texts(records: Records) -> Iterator[pd.Series]:
    """What names a person: an id that is no mere number, or a long text that is theirs alone."""
    for ids in (records.ids, records.subjects):
        if ids is not None:
            column = pd.Series(ids, dtype=str)
            yield column[(column.str.len() >= SHORTEST_TEXT) & ~column.str.isdigit()]
    if isinstance(table := records.features, pd.DataFrame):
        for _, column in table.select_dtypes(["object", "str"]).items():
            long = column[column.astype(str).str.len() >= SHORTEST_WHOLE_TEXT].astype(str)
            if long.nunique() > len(column) / 2:
                yield long.drop_duplicates(keep=False)
