"""Finding the label of a logged table. MLflow does not store a table's `targets`."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from mlflow.models import Model

from privaudit.audit.data.labels import positions
from privaudit.audit.data.records import probe
from privaudit.audit.models.outputs import outputs_of
from privaudit.audit.schema.errors import MissingData
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.columns import Layout
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.registry.model_version import ModelVersion

USUAL = re.compile(r"(?i)labels?|targets?|y|y_true|class|outcome|ground_truth")
NO_LABEL = re.compile(r"(?i)(.*[_ ])?(id|uuid|index)|.*(predict|proba).*|(.*_)?preds?(_.*)?")
FEW_VALUES = 50
SURE, LEAD = 4, 2  # standard errors for a correlation to count, and times the next one's size


def labels_of(model: ModelVersion, files: Sequence[DataFile], data: Data) -> tuple[str, ...]:
    """The label, or the several that the model predicts. In doubt, the user must say."""
    first, classes = files[0], data.classes or model.native.classes
    roles = (data.id, data.subject, data.weight, data.text, *data.drop, *model.expected.columns)
    taken = set(map(first.find, roles))
    left = [
        str(name) for name in first.table if name not in taken and all(f.find(name) for f in files)
    ]

    def can_be_label(name: str) -> bool:
        values = first.table[name].dropna().unique()
        if len(values) < 2 or NO_LABEL.fullmatch(name):
            return False
        return first.table[name].dtype.kind in "biuf" or len(values) <= len(first.table) / 2

    def has_classes(name: str) -> bool:
        values = np.asarray(first.table[name].dropna().unique())
        return bool(classes and (positions(classes, values) >= 0).all())

    left = list(filter(can_be_label, left))
    named = [name for name in _output_names(model) if name in left]
    left = named or list(filter(has_classes, left)) or left
    if len(left) > 1 and not named:
        fits = _fits(model, files[-1], data, left)
        left = list(filter(USUAL.fullmatch, left)) if fits is None else _predicted(fits)
        left = [] if len(left) > 1 and (fits is None or classes) else left
    if not left:
        raise MissingData(
            "MLflow does not store which column of a dataset is the label, and the model does not "
            "show it. Name it with --label."
        )
    return tuple(left)


def _predicted(fits: pd.DataFrame) -> list[str]:
    """The column that the answers follow far more than any other, or each, if each has its own."""
    best, size = fits.idxmax(axis=1), fits.max().sort_values(ascending=False)
    if best.nunique() == len(size) and size.min() > SURE:
        return list(best.unique())
    leads = size.iloc[0] > LEAD * size.iloc[1] or USUAL.fullmatch(size.index[0])
    return [size.index[0]] if leads and size.iloc[0] > SURE else []


def _output_names(model: ModelVersion) -> list[str]:
    is_saved = (model.files / "MLmodel").is_file()
    schema = Model.load(str(model.files)).get_output_schema() if is_saved else None
    return list(map(str, schema.input_names())) if schema else []


def _fits(model: ModelVersion, file: DataFile, data: Data, names: list[str]) -> pd.DataFrame | None:
    """Each column's rank correlation with each of the model's answers, in standard errors."""
    if not model.expected.columns:  # the features would depend on the label
        return None
    try:
        layout = Layout.of(file, data.model_copy(update={"label": names[0]}), model.expected)
        sample = probe(layout.inputs(file))
        outputs = outputs_of(model.native.call(sample), len(sample))
        answers = pd.DataFrame(np.hstack([one.matrix for one in outputs if one.by_record]))
    except Exception:  # with --label, validation says what is wrong
        return None
    ours = np.hstack([_ranks(column) for _, column in answers.infer_objects().items()])
    theirs = {name: _ranks(file.table[file.find(name)].head(len(sample))) for name in names}
    fits = {name: np.abs(ours.T @ one).max(axis=1, initial=0) for name, one in theirs.items()}
    return pd.DataFrame(fits) * len(ours) ** 0.5


def _ranks(column: pd.Series) -> np.ndarray:
    """Centred ranks of unit length: of the numbers, or of each common value's flag."""
    if column.dtype.kind in "biuf":
        table = column.to_frame()
    else:
        table = pd.get_dummies(column.where(column.isin(column.value_counts().index[:FEW_VALUES])))
    ranks = table.rank(na_option="top").to_numpy(dtype=float)
    ranks = ranks - ranks.mean(axis=0)
    return np.asarray(ranks / (np.linalg.norm(ranks, axis=0) + 1e-12))
