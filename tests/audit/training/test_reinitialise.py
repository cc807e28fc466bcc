"""References of a network that came without a recipe."""

from torch import nn

from privaudit.audit.data.records import Records
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.reinitialise import UNNORMALISED, USUAL, ReinitialisedRecipe
from tests.support.samples import digits

TASK = Classification(tuple(range(10)))


def recipe(between):
    first = nn.Conv2d(1, 4, 3, stride=2), between, nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten()
    module = nn.Sequential(*first, nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 10))
    return ReinitialisedRecipe(module, TASK, gives_probabilities=False, loss=0.3)


def test_only_a_network_without_normalisation_sprints_and_it_fits_as_well_as_asked():
    assert recipe(nn.BatchNorm2d(4)).sprint == USUAL
    plain = recipe(nn.ReLU())
    assert plain.sprint == UNNORMALISED
    x, y = (part[:512] for part in digits())
    answers = TASK.bind(plain.fit(Records(x, y), Run(0, short=True, device="cpu")), x)(x)
    assert TASK.figures(y, answers)["loss"] < 0.5
