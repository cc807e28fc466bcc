"""Language models on a GPU, which trains in bfloat16 and scores in single precision."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from privaudit.audit.checks.membership.check import check_membership
from privaudit.audit.data.chats import Chat
from privaudit.audit.data.records import Records
from privaudit.audit.data.texts import texts_of
from privaudit.audit.inference.context import Context, TextInputs
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.models.hub import read_pretrained
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.sampling import answers_to, sample
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.language import Language
from privaudit.audit.training.recipe import Run
from tests.support import chats

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def records(count, seed):
    table = chats.pairs(count, seed)
    cells = [Chat.of_pair(row.question, row.answer).cell for row in table.itertuples()]
    return Records(pd.DataFrame({"text": cells}), np.zeros(count), table.id.to_numpy())


def audited(model, base, members):
    target = Language().bind(model.native(), members.inputs)
    given = {"settings": Settings(workers=1), "text_inputs": TextInputs(base)}
    return check_membership(Context(target, members, records(400, 1), **given)).finding


@pytest.mark.parametrize(("kind", "architecture"), [("causal_lm", "llama"), ("seq2seq", "bart")])
def test_it_gets_the_verdicts_that_it_gets_on_a_cpu(kind, architecture, tmp_path):
    chats.save(tmp_path, architecture)
    given = {"name": str(tmp_path), "epochs": 120, "batch_size": 16, "learning_rate": 0.004}
    model = recipe_for(kind, given, Language()).fit(members := records(60, 0), Run(0)).language
    moved = LanguageModel.of(copy.deepcopy(model.module), model.tokenizer, "cpu", **model.about)
    assert (model.device.type, moved.device.type) == ("cuda", "cpu")
    for some, status in ((members, "fail"), (records(400, 2), "inconclusive")):
        found = [
            audited(
                one, LanguageModel.of(*read_pretrained(str(tmp_path))[:2], one.device.type), some
            )
            for one in (model, moved)
        ]
        assert [one.status for one in found] == [status] * 2
        assert found[0].metrics["auc"].value == pytest.approx(
            found[1].metrics["auc"].value, abs=0.02
        )
    texts = model.encode(texts_of(members.inputs))
    starts = [one.span(one.rendered.turns[-1].start, len(one.rendered.text)).start for one in texts]
    prompts = [(one.tokens[:start], one.source) for one, start in zip(texts, starts, strict=True)]
    assert (chats.pairs(60).answer == answers_to(model, prompts, 16)).mean() > 0.8
    if kind == "causal_lm":
        assert np.isfinite(sample(model, np.ones((4, 1), int), 20, 0)[1]).all()


def test_an_adapter_trains_with_dp_sgd(tmp_path):
    chats.save(tmp_path, initializer_range=0.1)
    given = {"name": str(tmp_path), "lora": 4, "batch_size": 64, "learning_rate": 0.01}
    recipe = recipe_for("causal_lm", given | {"dp": {"epsilon": 8}}, Language())
    tuned, unseen = recipe.fit(records(600, 0), Run(0)), records(100, 1).inputs
    base = LanguageModel.of(*read_pretrained(str(tmp_path))[:2], None).reading_as(tuned.language)
    assert tuned.call(unseen).mean() < base.native().call(unseen).mean() - 0.3
