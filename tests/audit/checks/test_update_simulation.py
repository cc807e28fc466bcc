"""A simulated update moves the answers as the real one does, on any device."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from privaudit.audit.checks.update.simulation import Simulator, centred
from privaudit.audit.data.records import Records
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.recipe import Run
from privaudit.audit.training.updates import plan_of, updated
from tests.support.samples import blobs, context


def test_the_simulation_repeats_the_real_update_where_training_would_use_bfloat16():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
    new, probes = Records(*blobs(6, classes=3)), Records(*blobs(50, classes=3, seed=1))
    given = context(module, probes, probes)
    earlier, rows = given.target, np.arange(6)[None]
    later = earlier.task.bind(updated(earlier, new, Step(), Run(0)), probes.inputs)
    happened = centred(later(probes.inputs)) - centred(earlier(probes.inputs))

    def miss(**changes):
        # This setting takes a CPU down the path that a GPU always takes.
        plan = replace(plan_of(Step(), earlier), bfloat16=True, **changes)
        [simulated] = Simulator(given, earlier, plan, probes).of(new, rows).changes
        return np.linalg.norm(simulated - happened) / np.linalg.norm(happened)

    assert miss() == pytest.approx(0, abs=1e-3)
    assert miss(full_precision=False) > 0.02
