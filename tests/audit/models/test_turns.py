"""Conversations and pairs are scored and learned as the libraries themselves do it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.compute.progress import quiet
from privaudit.audit.data.chats import Chat
from privaudit.audit.data.records import Records
from privaudit.audit.inference.passes import Passes
from privaudit.audit.models.fused import QuickSteps, largest
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import Style
from privaudit.audit.models.sampling import answers_to
from privaudit.audit.models.transformer import PADDING
from privaudit.audit.training.each_record import gradients_of
from privaudit.audit.training.writer import Writer, token_rows
from tests.support import chats
from tests.support.chats import SYSTEM, TOOLS, call, message

TALK = [
    SYSTEM,
    message("user", "user"),
    call(phone="555-0187"),
    message("tool", "done"),
    message("assistant", " We rang you. "),
]
PAIRS = [Chat.of_pair(row.question, row.answer).cell for row in chats.pairs(9).itertuples()]


def model_of(kind="llama", template=chats.TEMPLATE, **changes):
    module = chats.module(kind, **changes)
    ends = module.config.is_encoder_decoder
    return LanguageModel.of(module, chats.tokenizer(None if ends else template, ends=ends), "cpu")


def records(cells):
    return Records(pd.DataFrame({"text": cells}), np.zeros(len(cells)))


def test_each_turn_is_found_in_what_the_template_writes():
    model = model_of()
    found = model.render(Chat.of(TALK, TOOLS).cell)
    whole = [{"content": "", **one} for one in TALK]
    assert found.text == model.tokenizer.apply_chat_template(whole, tools=TOOLS, tokenize=False)
    assert [(found.text[one.start : one.end], one.is_answer) for one in found.turns] == [
        ("You help the desk.", False),
        ("user", False),
        ('call_back", "arguments": {"phone": "555-0187', True),
        ("done", False),
        ("We rang you.", True),
    ]
    assert found.turns[1].start == found.text.index("user\nuser") + 5
    mute = model_of(template="{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    assert (found.left_out, mute.render(Chat.of(TALK).cell).left_out) == (0, 1)


def test_training_learns_the_answers_with_their_ends_and_nothing_else():
    model = replace(model_of(), style=Style(None, answers_only=True))
    _, labels, _ = np.split(token_rows(model, [Chat.of(TALK, TOOLS).cell]).inputs[0], 3)
    assert model.decode(labels[labels != PADDING]) == (
        '<call>{"name": "call_back", "arguments": {"phone": "555-0187"}}</call><|end|>'
        "We rang you.<|end|>"
    )


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_a_sequence_to_sequence_model_has_the_librarys_loss_and_answers(kind):
    model = model_of(kind, init_std=0.3)
    if kind == "bart":
        model.module.final_logits_bias.normal_()  # it follows the last layer
    rows = Writer(model.network)(torch.tensor(token_rows(model, PAIRS).inputs))
    texts = model.encode(PAIRS)
    said = answers_to(model, [(one.tokens[:1], one.source) for one in texts], 6)
    for cell, scores, row, answer in zip(PAIRS, model.score(PAIRS), rows, said, strict=True):
        prompt, wanted = Chat.in_cell(cell).texts
        given = model.tokenizer(prompt, text_target=wanted, return_tensors="pt")
        output = model.module(**given)
        log_p = output.logits[0].log_softmax(1).gather(1, given["labels"].T)[:-1, 0]
        assert scores.log_p == pytest.approx(log_p.detach().numpy(), abs=1e-4)
        assert (row[0] / row[1]).item() == pytest.approx(output.loss.item(), abs=1e-4)
        alone = model.module.generate(given["input_ids"], max_new_tokens=6)[0]
        assert answer == model.tokenizer.decode(alone, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {}), ("gemma2", {"final_logit_softcapping": 2.0}), ("cohere", {})],
)
def test_logits_of_chosen_places_are_those_of_a_whole_pass(kind, changes):
    model = model_of(kind, initializer_range=0.3, **changes)
    for scores in model.score(PAIRS):
        tokens = torch.tensor(scores.text.tokens).long()
        whole = model.module(tokens[None]).logits[0, :-1].log_softmax(1).detach()
        wanted, scored = whole.gather(1, tokens[1:, None])[:, 0].numpy(), scores.text.scored
        assert scores.table["log_p"][scored] == pytest.approx(wanted[scored[1:]], abs=1e-4)
        assert model.decode(tokens[scores.text.of_turns(answers_only=True)]).startswith("The code")


def test_the_quick_search_for_the_largest_is_exact():
    rows = torch.randn(5, 20_011, generator=torch.Generator().manual_seed(0))
    rows[0, -3:], rows[1, 64:128] = torch.tensor([7.0, 8, 9]), torch.arange(10.0, 74)
    assert all(map(torch.equal, largest(rows, 40), rows.topk(40)))


def test_the_divergence_is_near_the_whole_one_and_never_above_it():
    base, model = model_of(initializer_range=0.5), model_of(initializer_range=0.4)
    chunk = Passes.of(model, base, MemoryCache()).chunk(records(PAIRS), np.arange(9))
    tokens, scored = torch.tensor(chunk.ours[0].text.tokens).long(), chunk.ours[0].text.scored
    p, q = (
        one.module(tokens[None]).logits[0, :-1].log_softmax(1).detach() for one in (base, model)
    )
    whole = (p.exp() * (p - q)).sum(1).numpy()[scored[1:]]
    ours = chunk.ours[0].table["divergence"][scored]
    assert (ours <= whole + 1e-4).all()
    assert ours.sum() > 0.8 * whole.sum() > 0


def test_a_pass_is_made_once_and_a_new_version_uses_its_bases():
    cache, passes = MemoryCache(), []

    def counted(seed):
        model = model_of(seed=seed)
        model.score(["Its head is tried out first."])
        model.module.model.register_forward_hook(lambda *_: passes.append(seed))
        return model

    def tables(seed):
        reading = Passes.of(counted(seed), counted(0), cache)
        found = [
            one.table for part in reading.chunks(records(PAIRS), quiet, "") for one in part.ours
        ]
        reading.model.score(PAIRS)
        return np.concatenate(found)

    first, again, other = tables(1), tables(1), tables(2)
    assert passes == [0, 1, 2]
    assert (first.tobytes() == again.tobytes(), first.tobytes() == other.tobytes()) == (True, False)


@pytest.mark.parametrize("tied", [True, False])
def test_the_fused_loss_has_the_librarys_gradients_also_when_they_add_up(tied, monkeypatch):
    monkeypatch.setattr("privaudit.audit.training.head_loss.TILE", 256)
    model = model_of(initializer_range=0.3, tie_word_embeddings=tied)
    writer, rows = Writer(model.network), torch.tensor(token_rows(model, PAIRS).inputs)

    def gradients(loss):
        writer.zero_grad()
        for some in rows.split(5):
            loss(some).backward()
        return [weights.grad.clone() for weights in writer.parameters()]

    def plain(some):
        tokens, labels, _ = some.chunk(3, dim=1)
        given = {"labels": labels.where(labels >= 0, -100), "num_items_in_batch": 1}
        return model.module(tokens.clamp(min=0), **given).loss

    wanted = gradients(plain)
    for _ in range(2):
        for ours, theirs in zip(
            gradients(lambda some: writer(some)[:, 0].sum()), wanted, strict=True
        ):
            assert torch.allclose(ours, theirs, atol=1e-4 * theirs.abs().max())


def test_the_quick_dropout_drops_its_share_and_keeps_the_mean():
    layer = torch.nn.Dropout(0.1)
    with QuickSteps(None):
        dropped, kept = layer(torch.ones(1001, 999)), layer.eval()(torch.ones(5))
    assert (dropped == 0).float().mean(dim=0).numpy() == pytest.approx(0.1, abs=0.05)
    assert (dropped.mean().item(), kept.sum().item()) == (pytest.approx(1, abs=0.002), 5)


def test_each_records_gradient_is_its_own():
    model = model_of()
    model.module.lm_head.requires_grad_(False)  # as under an adapter
    writer, rows = Writer(model.network), torch.tensor(token_rows(model, PAIRS[:3]).inputs)

    def loss(scores, targets):
        return (scores[:, 0] / scores[:, 1]).sum()

    each, _ = gradients_of(writer, writer, loss)(rows, torch.zeros(3))
    loss(writer(rows[1:2]), None).backward()
    trained = (weights for weights in writer.parameters() if weights.requires_grad)
    for gradients, weights in zip(each.values(), trained, strict=True):
        assert torch.allclose(gradients[1], weights.grad, atol=1e-6)
