import numpy as np
import pytest
import torch

from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from tests.support.samples import blobs, context

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TASK = Classification((0, 1, 2))


def pictures(seed):
    x, y = blobs(600, 3, seed, width=3 * 12 * 12)
    return Records(x.reshape(-1, 3, 12, 12), np.where(np.arange(600) % 3, y, y[::-1]))


def test_a_network_trained_on_the_gpu_answers_as_on_the_cpu_and_is_audited_there():
    members, others = pictures(0), pictures(1)
    native = recipe_for("lenet", {"epochs": 60}, TASK).fit(members, Run(0))
    assert native.network.device.type == "cuda"
    on_cpu = adapt(native.model, "cpu")
    assert TASK.bind(native, others.inputs)(others.inputs) == pytest.approx(
        TASK.bind(on_cpu, others.inputs)(others.inputs), abs=0.1
    )

    module = on_cpu.model.to(memory_format=torch.contiguous_format)
    example, shapes = (torch.zeros(2, 3, 12, 12),), [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(module, example, dynamic_shapes=shapes).module()
    found = check_membership(context(program, members, others, attacks=["white_box"])).finding
    assert found.status == "fail"
    assert "own architecture" in found.facts["references_were"]


def test_private_training_runs_on_the_gpu():
    members = Records(*blobs(2000, 3))
    recipe = recipe_for(
        "mlp", {"epochs": 3, "hidden": [8], "learning_rate": 0.02, "dp": {"epsilon": 3}}, TASK
    )
    model = TASK.bind(recipe.fit(members, Run(0)), members.inputs)
    assert (model(members.inputs).argmax(axis=1) == members.labels).mean() > 0.55
