"""The Python interface: audit a model that is in memory. Nothing is written and nothing logged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from privaudit.audit.checks.membership.plan import REFERENCES
from privaudit.audit.compute.executor import Needs, executor_for
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.inference.context import Context
from privaudit.audit.kinds.user import Fit, UserRecipe, fitting_sparse
from privaudit.audit.models.native import Native, is_instance, unread
from privaudit.audit.models.sparse import taking_sparse
from privaudit.audit.run import run_audit
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.result import ModelInfo, Result, Verdict
from privaudit.audit.schema.settings import Settings
from privaudit.pipelines.commands.autologging import without_autologging
from privaudit.pipelines.config import limits
from privaudit.pipelines.config.documents import checked
from privaudit.pipelines.config.job import Data
from privaudit.pipelines.config.policies import policy_from
from privaudit.pipelines.data.columns import Expected
from privaudit.pipelines.data.preparation import expected_by, for_audit, for_search, only_searches
from privaudit.pipelines.data.readers.data_file import DataFile
from privaudit.pipelines.output.files import output_folder, write_files
from privaudit.pipelines.registry.bundled import bundled_data

RecordsGiven: TypeAlias = pd.DataFrame | tuple[Any, Any] | np.ndarray | Sequence[str]
MANY_RECORDS = 5_000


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
    members: RecordsGiven,
    non_members: RecordsGiven | None = None,
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,  # noqa: A002
    subject: str | None = None,
    sensitive: Sequence[str] = (),
    classes: Sequence[Any] | None = None,
    task: str | None = None,
    output: str | Sequence[str] = (),
    weight: str | None = None,
    recipe: Fit | None = None,
    policy: Mapping[str, Any] | None = None,
    ask: RecordsGiven | None = None,
    name: str | None = None,
    **settings: Any,
) -> Audit:
    """Audit a scikit-learn, XGBoost, LightGBM or PyTorch model, or a function of the features.

    Each set is a pair (features, labels), or a table with the columns `label`. Without
    non-members, the verdict rests on models that are trained like this one. `recipe` is
    `fit(features, labels, seed) -> model`, and `policy` is laid out like a policy file. `settings`
    are those of a job's `audit` section, such as `attacks`, `references` and `seed`.
    With `checks=["stored_records"]` the features alone will do, and the model may be any object.
    Bad input raises `privaudit.InputError`.
    """
    how = checked(Settings, settings, "audit_model")
    limited = policy_from(policy or {}, "policy")
    asks = not only_searches(how, limited)
    given = {"members": members, "non-members": non_members, "asked": ask}
    pairs = {role: _pair(role, some, asks) for role, some in given.items() if some is not None}
    files = {role: _as_file(role, *pair, label) for role, pair in pairs.items()}
    columns = {"label": label, "id": id, "subject": subject, "sensitive": sensitive, "task": task}
    columns |= {"output": output, "weight": weight}
    data = checked(
        Data,
        {**columns, "classes": None if classes is None else np.asarray(classes).tolist()},
        "audit_model",
    )
    native, signature = _adapted(model, how.device, asks)
    trained_on = pairs["members"][0]
    if asks and sparse.issparse(trained_on) and (as_trained := taking_sparse(native, trained_on)):
        native, recipe = as_trained, recipe and fitting_sparse(recipe, how.device)
    prepare = for_audit if asks or native.tasks else for_search
    with executor_for(how) as executor:
        if asks and len(files["members"].table) >= MANY_RECORDS and not native.tasks:
            executor.prepare(REFERENCES, Needs())  # they import while the data is validated
        target, prepared = prepare(native, expected_by(native, signature), files, data)
        context = Context(
            target,
            prepared.records["members"],
            prepared.records.get("non-members", prepared.records["members"].take(np.arange(0))),
            recipe=None if recipe is None else UserRecipe(recipe, target.task),
            settings=how,
            policy=limited,
            asked=prepared.records.get("asked"),
            executor=executor,
            bundled=bundled_data(None),
        )
        notes = [*filter(None, [limited.omission()]), *prepared.notes]
        outcome = run_audit(context, ModelInfo(name=name or type(model).__name__), notes)
    result = outcome.result
    result.provenance.facts["Members"] = "declared"
    result.provenance.data_digest = None  # with no key, it would confirm a guess at the records
    return Audit(result, outcome.tables.get("scores"), outcome.tables.get("answers"))


def _adapted(model: Any, device: str | None, needs_answers: bool) -> tuple[Native, Expected]:
    """The model, and its signature if MLflow loaded it."""
    try:
        if is_instance(model, "mlflow.pyfunc", "PyFuncModel"):
            from privaudit.pipelines.registry.signatures import enforcing, expected_of

            return enforcing(model), expected_of(model.metadata.get_input_schema())
        return adapt(model, device).serving("predict"), Expected()
    except InputError:
        if needs_answers or isinstance(model, str | Path | None):
            raise
        return unread(model), Expected()


def _pair(role: str, given: RecordsGiven, needs_labels: bool) -> tuple[Any, Any]:
    """The features, and the labels if they are given apart."""
    if isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], str):
        return given[0], given[1]
    if needs_labels and not isinstance(given, pd.DataFrame):
        raise InputError(
            f"Give the {role} as a table, or as a pair (features, labels). Without labels, only "
            "checks=['stored_records'] can run."
        )
    return given, None


def _as_file(role: str, features: Any, labels: Any, names: str | Sequence[str] | None) -> DataFile:
    if sparse.issparse(features):
        size = math.prod(features.shape) * features.dtype.itemsize
        limits.check_size(size, limits.TABLE, f"As a dense array, the matrix of the {role}")
        features = features.toarray()
    if np.ndim(features) == 1:  # texts, for a pipeline that vectorizes them
        features = pd.DataFrame({"text": list(features)})
    if isinstance(features, pd.DataFrame):
        file = DataFile(role, features)
    elif (array := np.asarray(features)).dtype.kind in "biuf" and array.ndim:
        file = DataFile(role, pd.DataFrame(index=range(len(array))), array)
    else:
        raise InputError(
            f"The {role} are an array that is not all numbers. Give them as a DataFrame."
        )
    return file if labels is None else file.labelled(labels, names)
