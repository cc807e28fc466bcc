"""Searching files for one person, of whom only pseudonyms are kept."""

import json
import pickle
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder

from privaudit.pipelines.commands.erase.cases.case import Source
from privaudit.pipelines.commands.erase.search import sources
from privaudit.pipelines.commands.erase.search.values import with_values
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.state.lineage import Columns
from privaudit.pipelines.state.people import STORED, People
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.traces import Tracer
from tests.support.samples import FEATURES, NUMBERS, people

KEY, HER = Key("secret"), 7
TABLE = people(600).assign(
    id=range(600),
    email=[f"user.{n * 37}@example.org" for n in range(600)],
    name=[
        f"Zo\u00eb {chr(65 + n % 26)}{'abcdefghijklmnopqrstuvwxyz'[n // 26]}berg"
        for n in range(600)
    ],
    phone=[f"0170{n * 7919:07d}" for n in range(600)],
    born=pd.date_range("1960-01-01", periods=600, freq="17D").astype(str),
)
DATA = Data(label="outcome", id="id", drop=["email", "name", "phone", "born"])
COLUMNS = Columns(id="id", subject=None, label="outcome", features=FEATURES)


def taken(path, data=DATA, ids=(str(HER),), columns=COLUMNS):
    asked = People(["m"], ["id"], KEY.of_ids(ids), spellings=KEY.spellings(ids))
    table = sources.SourceTable.of(Source(path=path, data=data), KEY)
    asked = replace(asked, contents=table.pseudonyms_of(asked)["content"])
    return with_values(asked, [table], [columns], KEY)


@pytest.fixture(scope="module")
def her(tmp_path_factory):
    TABLE.to_csv(path := tmp_path_factory.mktemp("source") / "people.csv", index=False)
    return taken(path)


def pickled(thing):
    return lambda table, path: path.write_bytes(pickle.dumps(thing(table)))


def text(made):
    return lambda table, path: path.write_text(made(table))


def booster(table, path):
    inputs = table[["age", "name"]].astype({"name": "category"})
    model = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(inputs, table.outcome)
    model.booster_.save_model(path)


def neighbours(table):
    return KNeighborsClassifier().fit(table[NUMBERS].fillna(0).astype("float32"), table.outcome)


COPIES = {
    "the table": lambda table, path: table.to_csv(path, sep=";", compression="gzip"),
    "an example": text(lambda table: table[[*FEATURES, "born"]].head(9).to_json(orient="split")),
    "renamed columns": text(lambda table: table[NUMBERS].add_prefix("x").to_csv(index=False)),
    "encoded": lambda table, path: table[FEATURES].assign(region=1).to_parquet(path),
    "scores by id": text(lambda table: table[["id"]].assign(score=0.5)[::-1].to_csv(index=False)),
    "neighbours": pickled(neighbours),
    "an encoder": pickled(lambda table: OneHotEncoder().fit(table[["email"]])),
    "its features": text(lambda table: json.dumps(list(pd.get_dummies(table[["email"]])))),
    "a log": text(lambda table: "\n".join(f"wrote to {one.upper()}." for one in table.email)),
    "numbers": pickled(lambda table: table.phone.astype(int).to_numpy()),
    "a booster": booster,
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_found_with_her_and_not_without(her, kind, tmp_path):
    COPIES[kind](TABLE, tmp_path / "with")
    COPIES[kind](TABLE.drop(index=HER), tmp_path / "without")
    traces = Tracer(her, KEY).search(tmp_path)
    assert (traces.found, traces.unread) == ([tmp_path / "with"], [])


def test_common_values_a_short_id_and_thresholds_are_not_her(her, tmp_path):
    row = TABLE.iloc[HER]
    forest = RandomForestClassifier(10, random_state=0).fit(TABLE[NUMBERS], TABLE.outcome)
    (tmp_path / "forest.pkl").write_bytes(pickle.dumps(forest))
    people(20_000, seed=1).drop(columns="id").to_csv(tmp_path / "strangers.csv", index=False)
    pd.DataFrame({"id": range(20), "loss": row.hours}).to_csv(tmp_path / "trials.csv", index=False)
    (tmp_path / "notes.txt").write_text(f"epoch {HER}, split at {row.savings} on {row.born}, north")
    (tmp_path / "someone.txt").write_text(f"other.{row.email} {row.email}.uk")
    Image.new("L", (9, 9)).save(tmp_path / "plot.png")
    traces = Tracer(her, KEY).search(tmp_path)
    assert (traces.found, traces.unread) == ([], [])


def test_what_cannot_be_read_is_named(her, tmp_path):
    (tmp_path / "sealed").write_bytes(np.random.default_rng(0).bytes(5000))
    assert Tracer(her, KEY).search(tmp_path).unread == [tmp_path / "sealed"]


def test_nothing_of_her_is_kept_in_the_clear_and_a_name_of_a_file_is_known(her):
    kept = b"".join(getattr(her, name).tobytes() for name in STORED)
    assert not any(str(value).encode() in kept for value in TABLE.loc[HER, ["email", "phone"]])
    assert Tracer(her, KEY).is_in(f"{TABLE.email[HER]}.csv")
    assert not Tracer(her, KEY).is_in(f"{TABLE.email[HER + 1]}.csv")


def test_without_her_rows_she_is_found_by_id_and_by_whole_records(her, tmp_path):
    TABLE.drop(index=HER).to_csv(path := tmp_path / "people.csv", index=False)
    late = replace(taken(path), contents=her.contents)
    TABLE[["id", "age"]].to_csv(tmp_path / "by id.csv", index=False)
    TABLE[[*FEATURES, "outcome"]].to_parquet(tmp_path / "records.parquet")
    assert not late.has_values
    found = Tracer(late, KEY).search(tmp_path).found
    assert [one.name for one in found] == ["by id.csv", "records.parquet"]


def test_an_address_lingers_in_a_parquet_dictionary_until_the_category_goes(her, tmp_path):
    source = Source(path=tmp_path / "people.parquet", data=DATA)
    rest = TABLE.astype({"email": "category"}).drop(index=HER)
    rest.to_parquet(source.path)
    assert not len(sources.rows_in(source, her, KEY, by_content=True))
    assert sources.lingers_in(source, her, KEY)
    rest.assign(email=rest.email.cat.remove_unused_categories()).to_parquet(source.path)
    assert not sources.lingers_in(source, her, KEY)


@pytest.mark.parametrize("shape", [(12,), (1, 14, 14)])
def test_her_record_is_found_in_an_array(shape, tmp_path):
    x = np.random.default_rng(0).normal(size=(50, *shape))
    np.savez(path := tmp_path / "data.npz", x=x, y=np.arange(50) % 2, id=np.arange(50))
    hers = taken(path, Data(), columns=Columns(id="id", subject=None, label="y", features=[]))
    np.save(tmp_path / "with.npy", x[:9].astype("float32"))
    np.save(tmp_path / "without.npy", x[9:])
    assert [one.name for one in Tracer(hers, KEY).search(tmp_path).found] == [
        "data.npz",
        "with.npy",
    ]
