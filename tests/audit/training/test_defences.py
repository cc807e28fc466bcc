"""What a search may change in a network, and that each change lowers its leak."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from privaudit.audit.compute.portable import networks
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.reproduction import own_recipe
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.regression import Regression
from privaudit.audit.training import each_record
from privaudit.audit.training.defences import harmless_augmentation
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.updates import UpdatedRecipe
from tests.support.networks import LABELS, MEMBER, dense, numbers
from tests.support.samples import digits

TASK = Classification((0, 1, 2))
EVERYONE = Records(numbers(30), LABELS)
MEMBERS = EVERYONE.take(MEMBER)
LEAKY = {"epochs": 40, "batch_size": 100, "learning_rate": 0.02}
RUN = Run(0, device="cpu")


def exported(module, records=MEMBERS):
    example = torch.from_numpy(records.inputs[:2])
    shapes = [{0: torch.export.Dim.AUTO}]
    return torch.export.export(module.eval(), (example,), dynamic_shapes=shapes).module()


def recipe_of(module, members=MEMBERS):
    return own_recipe(TASK.bind(adapt(module, "cpu"), members.inputs), members)


def leak(recipe, records=EVERYONE):
    model = TASK.bind(recipe.fit(records.take(MEMBER), RUN), records.inputs)
    return roc_auc_score(MEMBER, TASK.sureness(model(records.inputs), LABELS))


@pytest.fixture(scope="module", params=["pickled", "exported", "job"])
def recipe(request):
    if request.param == "job":
        return recipe_for("mlp", {"hidden": [64]}, TASK)
    return recipe_of(exported(dense()) if request.param == "exported" else dense())


def test_each_defence_lowers_the_leak(recipe):
    plain = leak(recipe.changed(LEAKY))
    assert plain > 0.8
    defences = {"epochs": 1, "weight_decay": 30, "dropout": 0.95, "relax_loss": 1.1}
    for name, value in defences.items():
        assert leak(recipe.changed(LEAKY | {name: value})) < plain - 0.05, name
    assert leak(recipe.changed(LEAKY | {"epochs": 10, "epsilon": 1})) < 0.67


def test_augmentation_lowers_the_leak():
    pictures = Records(numbers(1, 8, 8), LABELS)
    recipe = recipe_of(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), pictures).changed(LEAKY)
    assert leak(recipe.changed({"augment": "flip+crop"}), pictures) < leak(recipe, pictures) - 0.07


def test_digits_are_not_flipped_and_symmetric_pictures_are():
    x, y = (part[:600] for part in digits())
    task = Classification.of(y)
    assert "flip" not in harmless_augmentation(Records(x, y), task)
    assert "flip" in harmless_augmentation(Records(x + x[..., ::-1], y), task)


def test_the_new_model_gives_the_recipe_that_trained_it():
    layers = nn.Linear(30, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3)
    changes = LEAKY | {"epochs": 3, "dropout": 0.2, "relax_loss": 1.0}
    for form in (lambda module: module, exported):
        first = recipe_of(form(nn.Sequential(*layers))).changed(changes)
        new = first.fit(MEMBERS, RUN)
        again = recipe_of(form(new.network.to_save())).changed(changes)
        assert not again.is_guess
        assert again.fingerprint == first.fingerprint or form is exported  # it renames the steps
        short = again.fit(MEMBERS, Run(0, short=True, device="cpu"))
        np.testing.assert_allclose(short.call(MEMBERS.inputs), new.call(MEMBERS.inputs), atol=1e-5)


def test_a_changed_job_has_no_short_form_and_its_lines_make_the_same_job():
    from ruamel.yaml import YAML

    many = Records(np.broadcast_to(np.float32(0), (10_000, 3, 32, 32)), np.zeros(10_000))
    recipe = recipe_for("lenet", {"relax_loss": 0.5}, TASK)
    changes = {"epochs": 20, "learning_rate": 7e-05, "augment": "flip+crop", "epsilon": 8.0}
    pasted = YAML(typ="safe").load("\n".join(recipe.lines(changes)))
    assert recipe_for("lenet", pasted, TASK).parameters == recipe.changed(changes).parameters
    assert recipe.changed(changes).privacy.epsilon == 8
    assert recipe_for("lenet", {}, TASK).has_short_form(many)
    assert not recipe_for("lenet", {}, TASK).changed({"dropout": 0.1}).has_short_form(many)


def test_dp_sgd_is_offered_only_where_its_epsilon_holds():
    def offers(recipe, records=MEMBERS):
        return "epsilon" in recipe.space(records, "answers").parameters

    mixing = nn.Sequential(nn.BatchNorm1d(30), dense())
    job = recipe_for("mlp", {}, TASK)
    assert all(map(offers, (recipe_of(dense()), recipe_of(exported(dense())), job)))
    assert not any(map(offers, (recipe_of(mixing), recipe_of(exported(mixing)))))
    assert not offers(recipe_for("mlp", {"batch_norm": True}, TASK))
    assert not offers(UpdatedRecipe(job, [Step()], [0.1]))
    assert not offers(job, Records(MEMBERS.inputs, MEMBERS.labels, weights=np.ones(len(MEMBERS))))
    (frozen := dense())[0].requires_grad_(False)
    assert recipe_of(frozen).changed({"epsilon": 1}).privacy is None


def test_each_record_is_clipped_by_itself_however_a_batch_is_cut(monkeypatch):
    from opacus.optimizers import DPOptimizer

    monkeypatch.setattr(each_record, "NUMBERS_AT_ONCE", 7000)
    module, x, y = dense(), torch.from_numpy(MEMBERS.inputs[:8]), torch.from_numpy(LABELS[:8])
    weights, wanted = list(module.parameters()), 0
    for row in range(8):
        own = torch.autograd.grad(TASK.loss(module(x[[row]]), y[[row]]), weights)
        own = nn.utils.parameters_to_vector(own)
        wanted = wanted + 0.1 * own / own.norm() / 8
    options = {"noise_multiplier": 0, "max_grad_norm": 0.1, "expected_batch_size": 8}
    optimizer = DPOptimizer(torch.optim.SGD(weights, 0), **options)
    each_record.private_step(module, optimizer, (x, y), module.forward, TASK.loss)
    found = nn.utils.parameters_to_vector(one.grad for one in weights)
    torch.testing.assert_close(found, wanted)


def test_an_update_takes_smaller_steps_up_each_ladder():
    recipe = UpdatedRecipe(recipe_for("mlp", {}, TASK), [Step(learning_rate=0.5)], [0.5])
    space = recipe.space(MEMBERS, "answers")
    for ladder in space.ladders:
        changes = space.changes(space.rung(ladder, 1))
        assert recipe.changed(changes).steps[0].learning_rate == 0.005
        assert recipe.lines(changes)[-2:] == ["# in update", "learning_rate: 0.005"]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = dense(), nn.Linear(30, 5)

    def forward(self, x):
        return {"logits": self.first(x), "other": self.second(x)}


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(InputError, match="further outputs"):
        recipe_of(TwoHeads()).space(MEMBERS, "answers")
    with pytest.raises(InputError, match="relax_loss"):
        recipe_for("mlp", {"relax_loss": 1}, Regression()).fit(MEMBERS, RUN)
    with pytest.raises(ValueError, match="relax_loss"):
        recipe_for("mlp", {"relax_loss": 1, "dp": {"epsilon": 1}}, TASK)


def test_a_module_in_its_own_environment_trains_as_tuned():
    def leak_after(epochs):
        given = (MEMBERS.inputs, MEMBERS.labels, ("logits", []), 9.0, 0, LEAKY | {"epochs": epochs})
        scores = networks.answers(networks.retrained(dense(), *given), EVERYONE.inputs)
        return roc_auc_score(MEMBER, TASK.sureness(scores, LABELS))

    assert leak_after(1) < 0.7 < 0.8 < leak_after(40)
    assert networks.trains_whole(dense(), MEMBERS.inputs, [])
    assert not networks.trains_whole(TwoHeads(), MEMBERS.inputs, ["logits"])
