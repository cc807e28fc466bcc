"""What every unlearning method in the table must do."""

from functools import cache

import numpy as np
import pytest

from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.language import Language
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.sharded import ShardedRecipe
from privaudit.audit.unlearning.method import UnlearnRequest
from privaudit.audit.unlearning.table import METHODS, misfit
from tests.support import tiny
from tests.support.samples import blobs

# A third of the records cannot need a weight ten times more than all of them do.
FOR_THREE_CLASSES = {"ssd": {"alpha": 2}}


@cache
def requests():
    """A network, a model in shards and a language model, each with something to forget."""
    x, y = blobs(600, 3)
    records, task = Records(x + 2 * np.eye(3, 8, dtype=np.float32)[y], y), Classification((0, 1, 2))
    network = recipe_for("mlp", {"epochs": 12, "batch_size": 32}, task)
    sides = records.take(y == 0), records.take(y != 0)
    found = [
        UnlearnRequest(task.bind(recipe.fit(records, Run(0)), x), recipe, *sides, label=0)
        for recipe in (network, ShardedRecipe(network, 2, 1, 0))
    ]
    texts = Records(tiny.tickets(24)[["text"]], np.zeros(24))
    model = Language().bind(tiny.untrained().native(), texts.inputs)
    return [*found, UnlearnRequest(model, None, *map(texts.take, np.split(np.arange(24), 2)))]


@pytest.mark.parametrize("name", METHODS)
def test_it_fits_the_forgotten_records_less_well_and_spares_the_original(name):
    method = METHODS[name]
    request = next(one for one in requests() if misfit(method, one) is None)
    original, forget = request.original, request.forget
    before = original(forget.inputs)
    given = method.parameters(**FOR_THREE_CLASSES.get(name, {}))
    made = original.task.bind(method.apply(request, given).native, forget.inputs)
    assert np.array_equal(original(forget.inputs), before)
    losses = [
        original.task.figures(forget.labels, one)["loss"] for one in (before, made(forget.inputs))
    ]
    assert losses[0] < losses[1]
