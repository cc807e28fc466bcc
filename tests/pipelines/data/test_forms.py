"""Values reach the model as in training, whatever the file's format has lost."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.columns import Expected, Layout
from privaudit.pipelines.data.preparation import expected_by, for_audit
from privaudit.pipelines.data.readers.formats import read_data

RNG = np.random.default_rng(0)


def drawn(*values, dtype=object):
    return pd.Series(RNG.choice(np.array(values, dtype=object), 200), dtype=dtype)


TABLE = pd.DataFrame(
    {
        "none": drawn("a", "b", None),
        "nan": drawn("a", "b", np.nan),
        "word": drawn("None", "mild", "severe"),
        "code": drawn("01", "02", "10"),
        "flag": drawn(True, False, None),
        "group": drawn("x", "y", dtype="category"),
        "imputed": drawn("a", "b", None),
        "nullable": drawn(1, 2, pd.NA, dtype="Int64"),
        "seen": pd.date_range("2024-01-01", periods=200, freq="41h", tz="Europe/Berlin"),
        "label": drawn(0, 1, dtype=int),
    }
)
FEATURES = TABLE.drop(columns="label")


def prepared(native, paths, **options):
    data, expected = Data(label="label", **options), expected_by(native, Expected())
    roles = zip(("members", "non-members"), paths, strict=True)
    files = {role: read_data(path, data, expected.text, expected.columns) for role, path in roles}
    return files, *for_audit(native, expected, files, data)


def saved(table, path):
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)
    return path


@pytest.fixture(scope="module")
def model():
    imputer = SimpleImputer(missing_values=None, strategy="constant")
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["none", "nan", "word", "code", "flag", "group"]),
        (make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), ["imputed"]),
        (SimpleImputer(), ["nullable"]),
        (FunctionTransformer(lambda x: x["seen"].dt.hour.to_frame()), ["seen"]),
    )
    return make_pipeline(steps, LogisticRegression(max_iter=500)).fit(FEATURES, TABLE.label)


@pytest.mark.parametrize("formats", [("csv", "csv"), ("parquet", "parquet"), ("csv", "parquet")])
def test_the_model_answers_as_for_the_table_that_it_was_trained_on(model, formats, tmp_path):
    halves = TABLE[:100], TABLE[100:]
    paths = [saved(half, tmp_path / f"{n}.{formats[n]}") for n, half in enumerate(halves)]
    _, target, found = prepared(adapt(model), paths)
    for half, records in zip(halves, found.records.values(), strict=True):
        wanted = model.predict_proba(half[FEATURES.columns])
        assert np.allclose(np.exp(target(records.inputs)), wanted)


def test_retyped_records_keep_the_contents_by_which_a_lineage_knows_them(model, tmp_path):
    path = saved(TABLE, tmp_path / "all.parquet")
    saved(TABLE.assign(code=TABLE.code.astype(int)), path)
    files, _, found = prepared(adapt(model), [path, path])
    plain = Layout.of(files["members"], Data(label="label"), Expected()).records(files["members"])
    assert set(found.records["members"].inputs.code) == {"01", "02", "10"}
    assert (found.records["members"].contents == plain.contents).all()


def test_weights_are_validated_and_drawn_for_non_members_that_lack_them(model, tmp_path):
    weighted = TABLE.assign(w=1 + 4 * TABLE.label)
    paths = [saved(weighted, tmp_path / "a.parquet"), saved(TABLE, tmp_path / "b.parquet")]
    found = prepared(adapt(model), paths, weight="w")[2]
    assert (found.records["non-members"].weights == weighted.w).all()
    assert any("no weights" in note for note in found.notes)

    saved(TABLE.assign(w=["heavy", "-1", *["1"] * 198]), paths[0])
    with pytest.raises(InputError, match=r"(?s)no number in data row 1.*negative.*data row 2"):
        prepared(adapt(model), paths, weight="w")
    with pytest.raises(InputError, match="no column 'weight'"):
        prepared(adapt(model), paths, weight="weight")
