"""The register of erased people, with many cases."""

import mlflow
import numpy as np

from privaudit.pipelines.registry import erased
from privaudit.pipelines.state.people import People
from privaudit.pipelines.state.store import Store
from privaudit.pipelines.state.workspace import Workspace


def test_many_cases_are_searched_in_one_pass(own_workspace):
    store, names, tags = Store(), np.arange(300).astype(str).astype(object), {}
    ids = store.key.of_ids(names)
    for name, one in zip(names, ids[:, None], strict=True):
        case = store.key.digest(name)
        tags |= erased.tags_of(store, case, People(["income"], ["id"], one), 1, case)
    mlflow.MlflowClient().create_registered_model(erased.NAME, tags)
    found = erased.read_register(Workspace.open())
    [people] = found
    assert len(found.heads) == len(names)
    assert sorted(people.ids) == sorted(ids)
