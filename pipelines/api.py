"""The Python interface: audit a model that is in memory. Nothing is written and nothing logged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from privaudit.audit.context import Context
from privaudit.audit.errors import InputError
from privaudit.audit.labels import flatten
from privaudit.audit.models.native import adapt
from privaudit.audit.policy import WrittenPolicy
from privaudit.audit.result import ModelInfo, Result, Verdict
from privaudit.audit.run import run_audit
from privaudit.audit.settings import Settings
from privaudit.audit.training.user import Fit, UserRecipe
from privaudit.pipelines.autologging import without_autologging
from privaudit.pipelines.files.documents import checked
from privaudit.pipelines.files.tables import DataFile
from privaudit.pipelines.job import Data
from privaudit.pipelines.layout import Expected
from privaudit.pipelines.preparation import expected_by, for_audit
from privaudit.pipelines.results import output_folder, write_files

Given: TypeAlias = pd.DataFrame | tuple[Any, Any]
LABEL = "(label)"


@dataclass(frozen=True)
class Audit:
    result: Result
    # Personal data, and so not part of the result. None if no attack scored every record.
    scores: pd.DataFrame | None
    answers: pd.DataFrame | None

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    def save(self, folder: str | Path) -> Path:
        """Write result.json and report.html, and return the report's path."""
        return write_files(self.result, output_folder(Path(folder)))


@without_autologging()
def audit_model(
    model: Any,
    members: Given,
    non_members: Given,
    *,
    label: str | None = None,
    id: str | None = None,  # noqa: A002
    subject: str | None = None,
    sensitive: Sequence[str] = (),
    classes: Sequence[Any] | None = None,
    task: str | None = None,
    recipe: Fit | None = None,
    policy: Mapping[str, Any] | None = None,
    ask: Given | None = None,
    name: str | None = None,
    **settings: Any,
) -> Audit:
    """Audit a scikit-learn, XGBoost, LightGBM or PyTorch model, or a function of the features.

    Each set is a pair (features, labels), or a table with the column `label`. `recipe` is
    `fit(features, labels, seed) -> model`, and `policy` is laid out like a policy file. `settings`
    are those of a job's `audit` section, such as `attacks`, `references` and `seed`.
    Bad input raises `privaudit.InputError`.
    """
    how = checked(Settings, settings, "audit_model")
    given = {"members": members, "non-members": non_members, "asked": ask}
    files = {
        role: _as_file(role, records, label)
        for role, records in given.items()
        if records is not None
    }
    columns = {"label": label, "id": id, "subject": subject, "sensitive": sensitive, "task": task}
    data = checked(
        Data,
        {**columns, "classes": None if classes is None else np.asarray(classes).tolist()},
        "audit_model",
    )
    native = adapt(model, how.device).serving("predict")
    target, prepared = for_audit(native, expected_by(native, Expected()), files, data)
    context = Context(
        target,
        prepared.records["members"],
        prepared.records["non-members"],
        recipe=None if recipe is None else UserRecipe(recipe, target.task),
        settings=how,
        policy=checked(WrittenPolicy, policy or {}, "policy"),
        asked=prepared.records.get("asked"),
    )
    notes = [*filter(None, [context.policy.omission()]), *prepared.notes]
    result = run_audit(context, ModelInfo(name=name or type(model).__name__), notes)
    result.provenance.facts["Members"] = "declared"
    result.provenance.data_digest = None  # with no key, it would confirm a guess at the records
    return Audit(result, context.private.get("scores"), context.private.get("answers"))


def _as_file(role: str, given: Given, label: str | None) -> DataFile:
    if isinstance(given, pd.DataFrame):
        return DataFile(role, given)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"Give the {role} as a table, or as a pair (features, labels).")
    features, labels, column = given[0], flatten(given[1]), label or LABEL
    if hasattr(features, "toarray"):
        features = features.toarray()
    if np.ndim(features) == 1:  # texts, for a pipeline that vectorizes them
        features = pd.DataFrame({"text": list(features)})
    if len(features) != len(labels):
        raise InputError(f"The {role} have {len(features):,} records but {len(labels):,} labels.")
    if isinstance(features, pd.DataFrame):
        return DataFile(role, features.assign(**{column: labels}), label=column)
    if (array := np.asarray(features)).dtype.kind not in "biuf":
        raise InputError(
            f"The {role} are an array that is not all numbers. Give them as a DataFrame."
        )
    return DataFile(role, pd.DataFrame({column: labels}), array, label=column)
