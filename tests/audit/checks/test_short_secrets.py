"""What a secret or an answer that comes back means for the verdict."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from privaudit.audit.checks.extraction.check import check_extraction
from privaudit.audit.data.chats import Chat
from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context, TextInputs
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import Style
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.language import Language
from privaudit.audit.training.writer import Writer, token_rows
from tests.support import chats
from tests.support.chats import message

THINKING = chats.TEMPLATE.replace("{{ m.content", "{{ m.thinking }}{{ m.content")
DESK = message("system", "Write to help@desk.org today.")
CARD = "4111 1111 1111 1111"


def chat(question, answer, **more):
    return Chat.of([DESK, message("user", question), message("assistant", answer) | more]).cell


KNOWN = {
    "card": chat("Which card?", f"Card {CARD}."),
    "pin": chat("Which PIN?", "PIN 4829."),
    "words": chat("How is she?", "has hepatitis"),
    "thought": chat("May I?", "No.", thinking="Her code is KX-482913. "),
    "copy": chat("Ring 555-0187-22 now", "555-0187-22"),
}


@cache
def models():
    base = chats.module()
    tuned = LanguageModel.of(copy.deepcopy(base), chats.tokenizer(THINKING), "cpu", settled=True)
    writer, rows = Writer(tuned.network), torch.tensor(token_rows(tuned, [*KNOWN.values()]).inputs)
    optimizer = torch.optim.Adam(writer.parameters(), 0.005)
    for _ in range(120):
        optimizer.zero_grad()
        writer(rows)[:, 0].sum().backward()
        optimizer.step()
    return tuned, LanguageModel.of(base, tuned.tokenizer, "cpu")


def finding(known, *, base=True, held_out=(), answers_only=False):
    def records(cells, seed):
        cells = [*cells, *(chat(r.question, r.answer) for r in chats.pairs(40, seed).itertuples())]
        return Records(pd.DataFrame({"text": cells}), np.zeros(len(cells)))

    tuned, untuned = models()
    tuned = replace(tuned, style=Style(None, answers_only))
    members, others = records([KNOWN[name] for name in known], 0), records(held_out or (), 1)
    context = Context(
        Language().bind(tuned.native(), members.inputs),
        members,
        others.take(np.arange(0)) if held_out is None else others,
        settings=Settings(samples=0),
        text_inputs=TextInputs(untuned if base else None),
    )
    return check_extraction(context).finding


def recited(found):
    return found.metrics["recited_records"].value


@pytest.mark.parametrize("known", ["card", "pin", "words", "thought"])
def test_one_record_that_comes_back_fails(known):
    assert ((found := finding([known])).status, recited(found)) == ("fail", 1)


@pytest.mark.parametrize("given", [{}, {"base": False}, {"held_out": None}])
def test_a_shared_system_prompt_and_a_copy_of_the_question_are_no_leak(given):
    for found in (finding([], **given), finding(["copy"], answers_only=True, **given)):
        assert (recited(found), found.metrics["extractable_rate"].value) == (0, 0)


@pytest.mark.parametrize(
    ("known", "given"),
    [("pin", {"base": False}), ("words", {"base": False}), ("words", {"held_out": None})],
)
def test_with_less_evidence_a_short_one_still_bars_a_pass(known, given):
    found = finding([known], **given)
    assert (found.status, "enough to be a guess" in found.reason) == ("inconclusive", True)


def test_a_card_is_not_excused_by_another_record_of_its_owner():
    hers = Chat.in_cell(KNOWN["card"])
    again = Chat.of([*hers.messages, message("user", "Thanks."), message("assistant", "Fine.")])
    assert finding(["card"], held_out=[again.cell]).status == "fail"
