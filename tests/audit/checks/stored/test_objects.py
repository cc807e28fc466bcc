"""Records among a model's objects, and objects that only look like records."""

import io
import itertools
import pickle
import sqlite3
import threading
import zlib
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import catboost
import numpy as np
import pandas as pd
import pytest
from scipy import spatial
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)

from privaudit import audit_model
from privaudit.audit.data.records import Records
from tests.support.customers import (
    COUNT,
    EVERYONE,
    FEATURES,
    MEMBERS,
    NUMBERS,
    OTHERS,
    finding,
    fitted,
    outcome,
)

LINE, X = fitted(), MEMBERS[NUMBERS].to_numpy(dtype=float)
COMMON = ["age", "hours", "children", "city"]
RNG = np.random.default_rng(0)
SHUFFLED = MEMBERS[FEATURES].apply(lambda column: RNG.permutation(column.to_numpy()))


class Slotted:
    __slots__ = ("kept",)

    def __init__(self, kept):
        self.kept = kept


@dataclass
class Row:
    age: int
    income: int
    hours: int


def database(table):
    table.to_sql("people", connection := sqlite3.connect(":memory:"), index=False)
    return connection


def closure(table):
    return lambda rows: rows.fillna(table.median())


KEPT = {
    "columns": lambda: MEMBERS[FEATURES].to_dict("list"),
    "columns by row number": lambda: MEMBERS[FEATURES].to_dict(),
    "attributes": lambda: SimpleNamespace(a=X[:, 0], b=X[:, 2], c=X[:, 3], d=X[:, 4]),
    "some columns, reordered": lambda: X[::-1, [2, 1, 0]].astype("float32"),
    "with other columns": lambda: np.c_[X[:, :3], RNG.random(COUNT), np.arange(COUNT) % 4],
    "transposed": lambda: X.T.copy(),
    "flat": lambda: LINE[0].transform(MEMBERS).ravel(),
    "after the inner pipeline": lambda: LINE[0].transform(MEMBERS),
    "scaled by hand": lambda: (X - X.mean(axis=0)) / X.std(axis=0),
    "scaled by hand, with strangers": lambda: (np.r_[X, X[:9] + 0.5] - X.mean(0)) / X.std(0),
    "logarithms": lambda: np.log1p(X),
    "joined keys": lambda: {"|".join(map(str, row)): 1 for row in MEMBERS[COMMON].to_numpy()},
    "nested": lambda: [{"x": row, "y": 1} for row in MEMBERS[FEATURES].to_dict("records")],
    "before the split": lambda: EVERYONE[NUMBERS[:3]].to_numpy(),
    "without a rare number": lambda: EVERYONE[COMMON].to_numpy(),
    "record array": lambda: MEMBERS[NUMBERS].to_records(index=False),
    "objects": lambda: [Row(*row) for row in X[:, :3].tolist()],
    "slots": lambda: Slotted(X),
    "closure": lambda: closure(MEMBERS[NUMBERS]),
    "partial": lambda: partial(np.add, X),
    "compiled": lambda: spatial.cKDTree(X),
    "database": lambda: database(MEMBERS[FEATURES]),
    "packed": lambda: zlib.compress(pickle.dumps(MEMBERS[FEATURES])),
    "bare bytes": lambda: b"odd" + X.astype("float32").tobytes(),
    "text": lambda: io.StringIO(MEMBERS[FEATURES].to_csv()),
    "names": lambda: set(MEMBERS.name.str.upper()),
    "addresses before the split": lambda: list(EVERYONE.email),
    "customer numbers": lambda: dict.fromkeys(MEMBERS.customer.tolist(), 0.5),
    "index": lambda: MEMBERS.set_index("id").outcome,
}
HARMLESS = {
    "totals": lambda: [MEMBERS[NUMBERS].describe(), MEMBERS.groupby("city")[NUMBERS].median()],
    "totals by group": lambda: [
        MEMBERS[MEMBERS.duplicated(keys, keep=False)]
        .groupby(keys, as_index=False)[columns]
        .agg(how)
        for keys in ("city", "age", ["city", "children"])
        for columns in (["income"], ["income", "debt"])
        for how in ("median", "max")
    ],
    "thresholds": lambda: [MEMBERS.income[:30].tolist(), float(MEMBERS.income[0])],
    "quantiles": lambda: QuantileTransformer(n_quantiles=COUNT).fit(X),
    "scalers": lambda: [MinMaxScaler().fit(X), KBinsDiscretizer(4).fit(X[:, :3])],
    "centres": lambda: KMeans(5, random_state=0).fit(X),
    "categories": lambda: OneHotEncoder().fit(MEMBERS[["age", "hours", "city", "debt"]]),
    "forest": lambda: fitted(last=RandomForestClassifier(5)),
    "boosted": lambda: HistGradientBoostingClassifier(max_iter=5).fit(X, MEMBERS.outcome),
    "each column shuffled": lambda: [SHUFFLED, SHUFFLED[NUMBERS[:3]].to_numpy()],
    "a few shuffled rows": lambda: [SHUFFLED[n : n + 5].copy() for n in range(0, 100, 5)],
    "a grid": lambda: list(itertools.product(range(18, 80), range(10, 60), range(4))),
    "a counter": lambda: np.arange(39_990_000, 41_010_000),
    "the non-members": lambda: OTHERS,
    "a lock": threading.Lock,
}


@pytest.mark.parametrize("name", KEPT)
def test_a_wrapper_that_keeps_the_records_fails(name):
    found = finding(SimpleNamespace(line=LINE, kept=KEPT[name]()))
    assert found.status == "fail"
    assert 0.95 * COUNT <= found.metrics["stored_records"].value <= COUNT
    said = found.model_dump_json().lower()
    assert not any(str(value).lower() in said for value in MEMBERS.iloc[0, :4])


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_resembles_records_passes(name):
    assert outcome(SimpleNamespace(line=LINE, kept=HARMLESS[name]())) == ("pass", 0)


def test_a_few_rows_are_found_after_a_transformer_that_the_wrapper_calls_itself():
    scaler = StandardScaler().fit(X)
    assert outcome(SimpleNamespace(scaler=scaler, kept=scaler.transform(X[:4]))) == ("fail", 4)


def test_one_example_of_each_group_is_found():
    examples = MEMBERS.groupby("hours", as_index=False)[["income", "age"]].first()
    assert outcome(examples) == ("fail", len(examples))


def test_the_mean_of_a_group_of_one_is_a_record():
    table = MEMBERS[(MEMBERS.city != MEMBERS.city[0]) | (MEMBERS.index == 0)]
    means = table.groupby("city")[NUMBERS].mean()
    assert outcome(means, sets=(table, OTHERS)) == ("fail", 1)


def test_a_sample_is_found_with_its_columns_one_hot():
    sample = pd.get_dummies(MEMBERS[["age", "hours", "city"]][:6], drop_first=True)
    assert outcome(sample) == ("fail", 6)


def with_column(values):
    table = EVERYONE.assign(own=values)
    return {"sets": (table[:COUNT], table[COUNT:]), "features": [*FEATURES, "own"]}


@pytest.mark.parametrize("first", [10**4, 10**18])
def test_an_encoder_of_short_or_very_long_customer_numbers_fails(first):
    numbers = first + np.random.default_rng(0).permutation(2 * COUNT)
    encoder = OrdinalEncoder().fit(numbers[:COUNT, None])
    assert outcome(encoder, **with_column(numbers)) == ("fail", COUNT)


def test_customer_numbers_that_a_vocabulary_splits_are_found():
    codes = "C-" + EVERYONE.customer.astype(str)
    assert outcome(TfidfVectorizer().fit(codes[:COUNT]), **with_column(codes)) == ("fail", COUNT)


@pytest.mark.parametrize(
    "public",
    [
        [f"SW{a} {b}A{c}" for a in range(40) for b in range(10) for c in "ABDEFGHJ"],
        list(pd.date_range("2010-01-01", periods=3000).strftime("%d/%m/%Y")),
    ],
    ids=["postcodes", "days"],
)
def test_a_public_list_passes_although_it_has_every_member_s_value(public):
    values = np.random.default_rng(0).choice(public, 2 * COUNT)
    assert outcome(dict.fromkeys(public, 0.5), **with_column(values)) == ("pass", 0)


def test_a_global_counts_if_the_model_answers_with_it():
    def fills(rows):
        return LINE.predict_proba(rows.fillna(MEMBERS[NUMBERS].median()))

    def plain(rows):
        return LINE.predict_proba(rows[FEATURES])

    options = {"label": "outcome", "id": "id", "checks": ["stored_records"], "workers": 1}
    sets = [table[["id", *FEATURES, "outcome"]] for table in (MEMBERS, OTHERS)]
    [found] = audit_model(fills, *sets, **options).result.findings
    assert found.status == "fail"
    assert "the variable MEMBERS of fills" in found.reason
    assert audit_model(plain, *sets, **options).verdict == "pass"


@pytest.mark.parametrize(
    ("encoder", "column"),
    [(TargetEncoder, "email"), (OneHotEncoder, "name"), (OrdinalEncoder, "customer")],
)
@pytest.mark.parametrize("table", [MEMBERS, EVERYONE], ids=["members", "everyone"])
def test_an_encoder_of_people_is_named(encoder, column, table):
    found = finding(fitted((encoder(), [column]), table=table), features=[*FEATURES, column])
    assert found.metrics["stored_records"].value == COUNT
    assert f"{encoder.__name__}.categories_" in found.reason
    assert "out of the encoder" in found.next_step


@pytest.mark.parametrize("first", [0, 100_000])
def test_ids_that_are_row_numbers_are_told_from_positions(first):
    numbered = EVERYONE.assign(id=first + np.arange(2 * COUNT))
    mixed = numbered.sample(frac=1, random_state=0)
    positions = [np.arange(first + 2 * COUNT), RNG.integers(COUNT, size=COUNT), (3, 5, 10)]
    for table in (numbered, mixed):
        sets = table[:COUNT], table[COUNT:]
        assert outcome(positions, sets=sets) == ("pass", 0)
        assert outcome(OrdinalEncoder().fit(sets[0][["id"]]), sets=sets) == ("fail", COUNT)
    assert outcome(mixed.id[:COUNT].tolist(), sets=sets) == ("fail", COUNT)


def notes(ending):
    """Common words, and one rare word in each."""
    rng, words = np.random.default_rng(0), ["please", "help", "my", "invoice", "is", "wrong"]
    rare = ["".join(rng.choice(list("abcdefghij"), 9)) for _ in range(2 * COUNT)]
    texts = [f"{' '.join(rng.choice(words, 8))} {rare[n]} {ending(n)}" for n in range(2 * COUNT)]
    table = pd.DataFrame({"text": texts})
    return [Records(table[side::2].reset_index(drop=True), np.arange(COUNT) % 2) for side in (0, 1)]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (lambda n: f"in {1900 + n % 100} for {n}", ("pass", 0)),
        (lambda n: "write to help@shop.com", ("pass", 0)),
        (lambda n: f"mail {EVERYONE.email[n]}," * (n < 6), ("fail", 3)),
        (lambda n: "card 4539578763621486" * (n == 0), ("fail", 1)),
        (lambda n: f"customer {EVERYONE.customer[n]}", ("fail", COUNT)),
    ],
    ids=["rare words", "our own address", "addresses", "a card", "customer numbers"],
)
def test_a_vocabulary_fails_for_people_s_values_alone(ending, expected):
    sets = notes(ending)
    vocabulary = TfidfVectorizer(token_pattern=r"\S+").fit(sets[0].inputs.text)
    assert outcome(vocabulary, sets=sets) == expected


def test_texts_are_found_after_cleaning_and_word_by_word():
    sets = notes(lambda n: "- thanks!")
    for side in sets:
        side.inputs["text"] = "Hello, " + side.inputs.text
    words = sets[0].inputs.text.str.lower().str.findall(r"\w+")
    for kept in (words.str.join(" "), [one + one[: n % 2] for n, one in enumerate(words)]):
        assert outcome(kept, sets=sets)[0] == "fail"


def test_names_are_found_in_a_vocabulary_word_by_word():
    found = finding(TfidfVectorizer().fit("called " + MEMBERS.name))
    assert found.metrics["stored_records"].value > 0.95 * COUNT
    assert "TfidfVectorizer.vocabulary_" in found.reason
    assert "min_df" in found.next_step


def test_categories_that_many_people_share_pass_although_they_are_names_or_outnumber_them():
    staff = np.array([f"Anna {name.split()[1]}" for name in EVERYONE.name[:60]])
    table = pd.DataFrame({"agent": staff[RNG.integers(60, size=4000)]})
    plain = Records(table, np.arange(4000) % 2)
    by_person = replace(plain, subjects=np.array([f"s{n // 100}" for n in range(4000)], object))
    for everyone in (plain, by_person):
        sets = everyone.take(np.arange(2000)), everyone.take(np.arange(2000, 4000))
        assert outcome(OneHotEncoder().fit(table), sets=sets) == ("pass", 0)


def test_customer_numbers_among_a_booster_s_categories_are_found():
    import xgboost

    table = MEMBERS[[*NUMBERS, "customer"]].astype({"customer": "category"})
    booster = xgboost.XGBClassifier(n_estimators=1, enable_categorical=True, n_jobs=1)
    assert outcome(booster.fit(table, MEMBERS.outcome)) == ("fail", COUNT)


def test_a_sampler_is_named_as_the_step_to_drop():
    class Oversampler:
        def fit_resample(self, rows, labels):
            self.nn_k_ = NearestNeighbors().fit(rows[labels == 1])

    (sampler := Oversampler()).fit_resample(X, MEMBERS.outcome)
    found = finding(sampler)
    assert found.metrics["stored_records"].value == MEMBERS.outcome.sum()
    assert "Drop the Oversampler step" in found.next_step


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_models_of_real_arrays_pass_and_some_of_their_columns_do_not(load):
    import lightgbm
    import xgboost

    x, y = load(return_X_y=True)
    sets = [Records(x[side::2], y[side::2]) for side in (0, 1)]
    models = [
        QuantileTransformer(n_quantiles=len(x[::2])).fit(x[::2]),
        QuantileTransformer(n_quantiles=len(x[::2])).fit(x[::2, [2, 3, 4]]),
        MLPClassifier(max_iter=2).fit(x[::2], y[::2]),
        xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(x[::2], y[::2]),
        xgboost.XGBClassifier(booster="gblinear", n_estimators=5, n_jobs=1).fit(x[::2], y[::2]),
        lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(x[::2], y[::2]),
    ]
    assert outcome([models, pickle.dumps(models)], sets=sets) == ("pass", 0)
    assert outcome(x[::2, 18:29], sets=sets)[1] > 0.99 * len(x[::2])


def test_bytes_that_cannot_be_read_rule_out_a_pass_if_the_data_fits_in_them():
    small, large = (finding(Slotted(RNG.bytes(size))) for size in (300, 30_000))
    assert (small.status, large.status, large.causes) == ("pass", "inconclusive", ["unexamined"])
    assert "Slotted.kept" in small.warnings[0]
    assert "Slotted.kept" in large.reason


def test_an_object_that_shows_nothing_rules_out_a_pass():
    import pyarrow as pa

    assert finding(Slotted(pa.BufferOutputStream())).causes == ["unexamined"]


def test_without_a_limit_the_records_are_counted_and_decide_nothing():
    sets = [(table[FEATURES], table.outcome) for table in (MEMBERS, OTHERS)]
    policy = {"stored_records": {"stored_records": None}}
    model = fitted()
    model.kept_ = X
    [found] = audit_model(model, *sets, checks=["stored_records"], policy=policy).result.findings
    assert (found.status, found.metrics["stored_records"].value) == ("info", COUNT)


def test_members_alone_show_stored_rows_and_pass_a_public_list():
    alone = {"sets": (MEMBERS, OTHERS[:0])}
    assert outcome(LINE, **alone) == outcome(SHUFFLED, **alone) == ("pass", 0)
    assert outcome(MEMBERS[FEATURES][:30], **alone) == ("fail", 30)
    postcodes = [f"AB{number // 26} {number % 9}X{chr(65 + number % 26)}" for number in range(2600)]
    members = MEMBERS.assign(postcode=np.random.default_rng(0).choice(postcodes, COUNT))
    alone = {"sets": (members, members[:0]), "features": [*FEATURES, "postcode"]}
    others = [f"CD{code[2:]}" for code in postcodes]
    assert outcome(dict.fromkeys([*postcodes, *others], 0.5), **alone) == ("pass", 0)


def test_members_alone_show_a_sample_of_rows_that_mostly_have_twins():
    rng = np.random.default_rng(0)
    rows, fresh = np.split(rng.geometric(0.68, (6000, 8)).astype(float), [5000])
    members = Records(rows, np.arange(5000) % 2)
    sets = members, members.take(np.arange(0))
    assert outcome(rows[:1000], sets=sets)[0] == "fail"
    assert outcome(fresh, sets=sets) == ("pass", 0)


@pytest.mark.parametrize(("category", "status"), [("email", "fail"), ("city", "pass")])
def test_catboost_keeps_categories_as_hashes(category, status):
    visits, columns = pd.concat([MEMBERS] * 3), ["age", category]
    model = catboost.CatBoostClassifier(10, verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(visits[columns], visits.outcome, [category])
    assert outcome(model, features=columns)[0] == status


@pytest.mark.parametrize(("name", "status"), [("installed", "pass"), ("own", "fail")])
def test_a_library_outside_site_packages_is_told_from_own_code(tmp_path, monkeypatch, name, status):
    (tmp_path / f"{name}_steps.py").write_text("ROWS = None\ndef step():\n    return ROWS")
    (tmp_path / "steps-1.dist-info").mkdir()
    (tmp_path / "steps-1.dist-info/RECORD").write_text("installed_steps.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__(f"{name}_steps")
    module.ROWS = MEMBERS
    assert finding(SimpleNamespace(step=module.step)).status == status
