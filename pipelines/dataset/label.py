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


def label_of(model: ModelVersion, files: Sequence[DataFile], data: Data) -> str:
    """The one column that can be the label. Where two could be, the user must say."""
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
    for test in (has_classes, _output_names(model).__contains__):
        left = list(filter(test, left)) or left
    if len(left) > 1 and (fits := _fits(model, files[-1], data, left)):
        best, second, *_ = sorted(fits, key=fits.__getitem__, reverse=True)
        leads = fits[best] > LEAD * fits[second] or USUAL.fullmatch(best)
        left = [best] if leads and fits[best] > SURE else left
    elif len(left) > 1:
        left = list(filter(USUAL.fullmatch, left))
    if len(left) != 1:
        raise MissingData(
            "MLflow does not store which column of a dataset is the label, and the model does not "
            "show it. Name it with --label."
        )
    return left[0]


def _output_names(model: ModelVersion) -> list[object]:
    is_saved = (model.files / "MLmodel").is_file()
    schema = Model.load(str(model.files)).get_output_schema() if is_saved else None
    return list(schema.input_names()) if schema else []


def _fits(model: ModelVersion, file: DataFile, data: Data, names: list[str]) -> dict[str, float]:
    """Each column's rank correlation with the model's answers, in standard errors."""
    if not model.expected.columns:  # the features would depend on the label
        return {}
    try:
        layout = Layout.of(file, data.model_copy(update={"label": names[0]}), model.expected)
        sample = probe(layout.inputs(file))
        outputs = outputs_of(model.native.call(sample), len(sample))
        answers = pd.DataFrame(np.hstack([one.matrix for one in outputs if one.by_record]))
    except Exception:  # with --label, validation says what is wrong
        return {}
    ours = np.hstack([_ranks(column) for _, column in answers.infer_objects().items()])
    theirs = {name: _ranks(file.table[file.find(name)].head(len(sample))) for name in names}
    return {n: np.abs(ours.T @ one).max(initial=0) * len(ours) ** 0.5 for n, one in theirs.items()}


def _ranks(column: pd.Series) -> np.ndarray:
    """Centred ranks of unit length: of the numbers, or of each common value's flag."""
    if column.dtype.kind in "biuf":
        table = column.to_frame()
    else:
        table = pd.get_dummies(column.where(column.isin(column.value_counts().index[:FEW_VALUES])))
    ranks = table.rank(na_option="top").to_numpy(dtype=float)
    ranks = ranks - ranks.mean(axis=0)
    return np.asarray(ranks / (np.linalg.norm(ranks, axis=0) + 1e-12))
