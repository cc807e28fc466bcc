"""A torch module with several outputs, as it is and exported."""

import io
import pickle

import pytest
import torch
from torch import nn

from privaudit.audit.models.network import Network


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 5), nn.Linear(5, 3)

    def forward(self, x):
        hidden = self.body(x)
        scores = self.head(hidden)
        return {"embedding": hidden, "heads": (scores, scores.argmax(1)), "scale": hidden.std()}


def saved_and_loaded(module, example, **options):
    torch.export.save(torch.export.export(module, (example,), **options), file := io.BytesIO())
    return torch.export.load(file).module()


FORMS = {
    "module": lambda module: module,
    "exported": lambda module: saved_and_loaded(module, torch.zeros(2, 4)),
    "exported for one record": lambda module: saved_and_loaded(module, torch.zeros(1, 4)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_output_is_named_and_one_can_be_selected(form):
    torch.manual_seed(0)
    module, x = Heads().eval(), torch.randn(7, 4)
    network, expected = Network.of(FORMS[form](module), "cpu"), module(x)
    outputs, scores = network.outputs(x.numpy()), expected["heads"][0].detach().numpy()
    assert list(outputs) == ["embedding", "heads.0", "heads.1", "scale"]
    assert outputs["heads.0"] == pytest.approx(scores, abs=1e-6)
    assert outputs["heads.1"].ravel().tolist() == scores.argmax(1).tolist()
    assert network.predict(x.numpy()).shape == (7, 5)
    network.select("heads.0")
    twin = pickle.loads(pickle.dumps(network.copy()))
    assert twin.predict(x.numpy()) == pytest.approx(scores, abs=1e-6)


def test_a_lone_tensor_has_no_further_outputs():
    assert Network.of(nn.Linear(4, 2), "cpu").outputs(torch.zeros(3, 4).numpy()) == {}
