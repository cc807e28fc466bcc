"""What goes wrong only on a GPU, shown on a CPU."""

import io
import pickle

import pytest
import torch
from torch import nn

from privaudit.audit.compute.cluster import _CpuPickler
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.models.exported import as_module
from privaudit.audit.models.network import Network, forward
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.loop import Plan, scores_of
from privaudit.audit.training.parameters import Step
from privaudit.audit.training.updates import plan_of

TASK = Classification((0, 1))


class OnGpu(torch.Tensor):
    """Says that it is on a GPU, and cannot be pickled there."""

    is_cuda, is_cpu = True, False

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def __reduce_ex__(self, protocol):
        raise AssertionError("It left its machine.")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


def exported(module, example):
    return as_module(torch.export.export(module.eval(), (example,)).module())


def test_an_update_keeps_full_precision_where_training_takes_bfloat16():
    torch.manual_seed(0)
    module, x = nn.Linear(4, 2), torch.randn(8, 4)
    update = plan_of(Step(), TASK.bind(adapt(module, "cpu"), x.numpy()))
    assert scores_of(module, x.as_subclass(OnGpu), TASK, update).equal(module(x))
    assert not scores_of(module, x.as_subclass(OnGpu), TASK, Plan(1, 8, 0.1)).equal(module(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export", [False, True])
def test_cudnn_is_off_only_for_gradients_through_an_rnn_in_evaluation_mode(export):
    x, enabled = torch.zeros(2, 5, 3), []
    module = exported(Recurrent(), x) if export else Recurrent().eval()
    module.register_forward_hook(lambda *_: enabled.append(torch.backends.cudnn.enabled))
    forward(module, x.repeat(3, 1, 1)).sum().backward()
    with torch.no_grad():
        forward(module, x)
    forward(module.train(), x).sum().backward()
    assert enabled == [False, True, True]


@pytest.mark.parametrize("dropout", [nn.Dropout, nn.Dropout2d])
def test_an_exported_dropout_in_place_drops_while_training(dropout):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), dropout(0.5, inplace=True)
    module, x = nn.Sequential(*layers), torch.randn(2, 1, 8, 8)
    program = exported(module, x)
    assert program(x).allclose(module(x))
    assert (program.train()(x) == 0).sum() > (module(x) == 0).sum()
    program(x).sum().backward()


def test_an_exported_program_is_probed_on_the_device_of_its_weights():
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten()).to("meta")
    module.register_buffer("shift", torch.zeros(3, 3, device="meta"))
    module.register_forward_pre_hook(lambda module, given: given[0] + module.shift)
    assert exported(module, torch.zeros(2, 1, 3, 3, device="meta")).fixed_batch is None


def test_what_comes_back_from_a_cluster_is_on_the_cpu():
    module = nn.Linear(2, 2)
    module.register_buffer("mean", torch.ones(2).as_subclass(OnGpu))
    _CpuPickler(sent := io.BytesIO()).dump(Network(module, torch.device("cuda")).native())
    back = pickle.loads(sent.getvalue())
    assert (back.network.device.type, back.model.mean.tolist()) == ("cpu", [1, 1])
    assert back.call(torch.ones(3, 2).numpy()) == pytest.approx(module(torch.ones(3, 2)).detach())
