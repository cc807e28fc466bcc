"""Weights that change under their name give other references and other features."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.preprocessing import FunctionTransformer
from timm.models._hub import save_for_hf

from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.kinds.timm import frozen_backbone
from privaudit.audit.models.backbone import Backbone
from privaudit.audit.models.network import Network
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.parameters import TimmParameters
from privaudit.pipelines.config.recipes import load_recipe

TASK = Classification((0, 1))
IMAGES = Records(np.random.default_rng(0).random((6, 3, 32, 32), np.float32), np.arange(6) % 2)
RECIPE = "from pathlib import Path\n{}\ndef fit(features, labels, seed):\n    return load({})\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that loading a recipe leaves the path as it was
    Path("models/base").mkdir(parents=True)


def of_recipe(constants, argument):
    Path("models/recipe.py").write_text(RECIPE.format(constants, argument))
    return load_recipe("models/recipe.py:fit").recipe(TASK).fingerprint


FINGERPRINTS = {
    "text": lambda: recipe_for("text_classifier", {"name": "models/base"}, TASK).fingerprint,
    "language": lambda: recipe_for("causal_lm", {"name": "models/base"}, TASK).fingerprint,
    "timm": lambda: recipe_for("timm", {"name": "local-dir:models/base"}, TASK).fingerprint,
    "a recipe's text": lambda: of_recipe("", "'models/base/model.safetensors'"),
    "beside a recipe": lambda: of_recipe("", "Path(__file__).parent / 'base'"),
    "a recipe's constant": lambda: of_recipe("BASE = Path('models', 'ba' + 'se')", "BASE"),
    "a function": lambda: fingerprint(lambda *_: torch.load("models/base/model.safetensors")),
    "an estimator": lambda: fingerprint(FunctionTransformer(kw_args={"path": "models/base"})),
}


@pytest.mark.parametrize("kind", FINGERPRINTS)
def test_a_fingerprint_follows_the_weights_and_not_their_date(kind):
    found = []
    for weights in (b"first", b"later on", b"first"):
        Path("models/base/model.safetensors").write_bytes(weights)
        found.append(FINGERPRINTS[kind]())
    assert found[0] == found[2] != found[1]


def test_a_fingerprint_follows_the_revision_of_a_model_of_the_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    Path("models--team--base/refs").mkdir(parents=True)
    found = set()
    for commit in "ab":
        Path("models--team--base/refs/main").write_text(commit * 40)
        found.add(of_recipe("", "'team/base'"))
    assert len(found) == 2


def test_a_backbone_whose_statistics_change_gives_other_features_and_other_keys():
    model, cache, found = timm.create_model("test_resnet"), MemoryCache(), []
    given = TimmParameters(name="local-dir:models/base", image_size=32, freeze="backbone")
    for _ in range(2):
        model.bn1.running_mean += 0.5
        save_for_hf(model, "models/base", safe_serialization=True)
        backbone = frozen_backbone(given, IMAGES, 0, "cpu")
        found.append(backbone.features(IMAGES, cache))
    assert not np.allclose(found[0].inputs, found[1].inputs)
    assert found[0].digest != found[1].digest

    program = torch.export.export(backbone.network.module, (torch.zeros(2, 3, 32, 32),)).module()
    assert (
        Backbone(Network.of(program, "cpu"), backbone.settings).fingerprint == backbone.fingerprint
    )
