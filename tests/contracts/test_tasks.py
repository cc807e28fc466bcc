"""What every task in the table must do."""

import numpy as np
import pytest
import torch

from privaudit.audit.attacks.table import select_attacks
from privaudit.audit.data.records import Records
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.native import Native
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.tables import CHECKS, TASKS
from privaudit.audit.tasks.several import Several
from tests.support import tiny

pytestmark = pytest.mark.parametrize("name", TASKS)


def models_of(kind):
    """Records, a model that knows them, and one that does not."""
    if not kind.needs_labels:
        texts, module = (
            tiny.tickets(8).text.str.split().str[0].map(lambda word: f"{word} " * 9),
            tiny.module(),
        )
        tokens = torch.tensor([[0, *ids] for ids in tiny.tokenizer()(list(texts)).input_ids])
        optimizer = torch.optim.Adam(module.parameters(), 0.01)
        for _ in range(20):
            optimizer.zero_grad()
            module(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
        records = Records(texts.to_frame(), np.zeros(len(texts)))
        natives = (
            LanguageModel.of(module, tiny.tokenizer(), "cpu").native(),
            tiny.untrained().native(),
        )
        return kind(), records, natives
    labels = np.arange(60) % 3 + 1
    labels = np.column_stack([labels, labels[::-1]]) if issubclass(kind, Several) else labels
    task, rows = kind.of(labels), np.arange(len(labels))
    right = task.as_columns(labels)
    right = 0.9 * right + 0.1 * right.mean(axis=0)
    natives = [
        Native(None, lambda x, a=answers: a[x[:, 0]]) for answers in (right, np.roll(right, 1, 0))
    ]
    return task, Records(rows[:, None], labels), natives


def test_it_names_what_exists(name):
    task = TASKS[name]
    assert task.name == name
    assert {attack.name for attack in select_attacks(["default"], task)} == set(task.attacks)
    assert set(task.checks) <= Policy.default().required(name) <= set(CHECKS)
    assert Policy.default().limit("utility", task.metric_lost) > 0


def test_a_model_that_knows_the_records_does_better_by_every_measure(name):
    task, records, natives = models_of(TASKS[name])
    targets, measures = task.targets(records.labels), []
    for model in (task.bind(native, records.inputs) for native in natives):
        outputs, signals = model(records.inputs), task.signals(model, records)
        assert all(len(one) == len(records) and np.isfinite(one).all() for one in signals.values())
        assert np.allclose(task.mean(np.stack([outputs, outputs])), outputs)
        figures, skill = (
            task.evaluate(records.labels, outputs, "")[0],
            task.skill(task.decided(outputs), targets, targets),
        )
        assert task.as_metric(skill.mean()) == pytest.approx(figures[task.metric])
        by_record = (
            signals["confidence"][:, 0],
            signals["margin"],
            task.sureness(outputs, targets),
            skill,
        )
        measures.append([-figures["loss"], *map(np.mean, by_record)])
    assert np.greater(*measures).all()
