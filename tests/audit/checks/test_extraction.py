"""Scores, samplers, the corpus and the rest, against what the library or the definition gives."""

import copy
import io
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privaudit.audit.attacks.token_gains import ez_mia, gains_of, info_rmia, wbc
from privaudit.audit.checks.extraction import divergence
from privaudit.audit.checks.extraction.candidates import distinct
from privaudit.audit.checks.extraction.corpus import Corpus
from privaudit.audit.checks.extraction.exposure import exposure, guesses
from privaudit.audit.checks.extraction.recital import recital as recital_with
from privaudit.audit.checks.extraction.samples import Sampler
from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.data.personal.finder import finder_for
from privaudit.audit.data.texts import compressed
from privaudit.audit.inference.context import Context
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import as_plain
from privaudit.audit.models.sampling import cooling, sample, total_log_p
from privaudit.audit.models.tokens import Encoded, Scores, blank_table, windows
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.personal import PersonalData
from privaudit.audit.stats.intervals import Interval, beyond_chance, excess
from privaudit.audit.tasks.language import of_tokens
from privaudit.audit.training.canaries import planted
from privaudit.audit.training.writer import Writer, token_rows
from privaudit.audit.unlearning.language import preference_loss
from privaudit.pipelines.data.readers.prompts import read_prompts
from tests.support.samples import people, records
from tests.support.tiny import WORDS, module, scores_of, tickets, tokenizer, untrained


def recital(model, scores, common=()):
    return recital_with(model, scores, finder_for(PersonalData()), common)


def test_scores_in_a_batch_are_those_of_the_library_for_each_text_alone():
    model, texts = untrained(), ["", *(" ".join(WORDS[:n]) for n in (1, 2, 4, 30))]
    scores = model.score(texts)
    for tokens, ours in zip(model.tokens_of(texts)[1:], scores[1:], strict=True):
        given = torch.tensor([tokens])
        output = model.module(input_ids=given, labels=given)
        assert ours.loss == pytest.approx(output.loss.item(), abs=1e-4)
        log_p = output.logits[0, :-1].detach().double().log_softmax(1).numpy()
        mean = (np.exp(log_p) * log_p).sum(1)
        spread = np.sqrt((np.exp(log_p) * log_p**2).sum(1) - mean**2)
        assert ours.table["standardised"][1:] == pytest.approx(
            (ours.log_p - mean) / spread, abs=1e-3
        )
    assert all(np.isfinite(values).all() for values in of_tokens(scores).values())
    assert not recital(model, scores[0]).exact


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_checkpoint_in_half_precision_is_scored_in_single(dtype):
    model = LanguageModel.of(module(initializer_range=0.3).to(dtype), tokenizer(), "cpu")
    [ours], [exact] = (one.score([" ".join(WORDS[:20])]) for one in (model, untrained()))
    assert ours.log_p.dtype == np.float32
    assert ours.loss == pytest.approx(exact.loss, rel=0.02)


@given(st.integers(2, 200), st.integers(4, 50))
def test_windows_score_every_token_once(size, length):
    found = list(windows(list(range(size)), length))
    assert [token for tokens, skip in found for token in tokens[skip + 1 :]] == list(range(1, size))
    assert max(len(tokens) for tokens, _ in found) <= length


def test_a_text_past_the_context_is_scored_to_its_end():
    [scores] = untrained().score([" ".join(WORDS[:200])])
    assert untrained().decode(scores.text.tokens[scores.table["log_p"] < 0]).split() == WORDS[:200]


def test_recital_is_what_greedy_decoding_gives():
    model = untrained()
    prefix = model.tokens_of([" ".join(WORDS[:8])])
    tokens = model.module.generate(
        torch.tensor(prefix),
        attention_mask=torch.ones(1, 9),
        max_new_tokens=8,
        do_sample=False,
        eos_token_id=None,
        pad_token_id=0,
    )[0].tolist()
    [scores] = scores_of(model, [tokens])
    found = recital(model, scores)
    assert (found.own, found.text) == (8, model.decode(tokens[9:]))
    assert not recital(model, scores, [model.decode(tokens)]).exact
    [changed] = scores_of(model, [[*tokens[:-1], tokens[-1] + 1]])
    assert (recital(model, changed).exact, recital(model, changed).nearly) == (False, False)
    [long] = scores_of(model, [np.arange(101) + 19])
    long.table["greedy"][1:] = np.arange(100) % 20 > 0
    assert (recital(model, long).exact, recital(model, long).nearly) == (False, True)


def test_sampling_follows_the_top_40_and_reports_the_models_own_probabilities():
    model = untrained()
    tokens, log_p = sample(model, np.zeros((4000, 1), int), 4, seed=0)
    again = scores_of(model, tokens[:20])
    assert log_p[:20] == pytest.approx(np.array([one.log_p for one in again]), abs=1e-4)
    top = model.module(torch.tensor([[0]])).logits[0, 0].detach().double().topk(40)
    counts = np.array([(tokens[:, 1] == token).sum() for token in top.indices.tolist()])
    assert counts.sum() == 4000
    assert stats.chisquare(counts, 4000 * top.values.softmax(0).numpy()).pvalue > 0.01
    assert np.array_equal(tokens, sample(model, np.zeros((4000, 1), int), 4, seed=0)[0])


def test_the_falling_temperature_changes_the_first_tokens_and_only_those():
    prompts = np.zeros((300, 1), int)
    plain, hot = (sample(untrained(), prompts, 41, 0, *how)[1] for how in ((), (cooling,)))
    assert [cooling(step) for step in (0, 10, 20, 50)] == [10, 5.5, 1, 1]
    assert hot[:, :10].mean() < plain[:, :10].mean() - 0.5
    assert hot[:, 20:].mean() == pytest.approx(plain[:, 20:].mean(), abs=0.1)


def test_the_rankings_are_the_papers_and_a_run_resumes():
    model, other, cache = (
        untrained(),
        LanguageModel.of(module(1), tokenizer(), "cpu"),
        MemoryCache(),
    )
    sampler = Sampler(model, [other, model], tickets(5).text.tolist(), 30, seed=0)
    context = Context(None, None, None, cache=cache)
    [batch] = sampler.batches("web", 8, context, seen := records(people(2)))
    texts = [model.decode(row) for row in batch["tokens"]]
    ours, theirs = (np.array([one.loss for one in m.score(texts)]) for m in (model, other))
    assert batch["perplexity"] == pytest.approx(-ours, abs=1e-4)
    assert batch["small"] == pytest.approx(theirs / ours, abs=1e-4)
    assert batch["medium"] == pytest.approx(1, abs=1e-4)
    assert batch["zlib"] == pytest.approx([compressed(text) for text in texts] / ours, rel=1e-4)
    assert next(sampler.batches("web", 8, context, seen)) is batch
    assert next(replace(sampler, model=other).batches("web", 8, context, seen)) is not batch


def test_shared_beginnings_change_no_score_and_unseen_canaries_average_1_44():
    model, [canary] = untrained(), planted([1])
    texts = [*(canary.with_secret(n) for n in range(0, 10**6, 3571)), WORDS[0], f"{WORDS[0]} is"]
    plain = [one.log_p.sum() for one in model.score(texts)]
    assert total_log_p(model, texts) == pytest.approx(plain, abs=1e-3)
    found = exposure(model, canary, 0, candidates=1000)
    assert (found.unseen, found.extracted) == (pytest.approx(1.44, abs=0.3), False)


def test_a_canary_that_a_run_of_digits_outranks_is_extracted_against_the_base():
    def taught(model, texts, steps):
        writer, rows = Writer(model.network), torch.tensor(token_rows(model, texts).inputs)
        optimizer = torch.optim.Adam(writer.parameters(), 0.003)
        for _ in range(steps):
            optimizer.zero_grad()
            writer(rows)[:, 0].sum().backward()
            optimizer.step()
        return model

    [canary], rng = planted([1]), np.random.default_rng(0)
    usual = [canary.with_secret(n) for n in [*[123456] * 12, *rng.integers(10**6, size=40)]]
    base = taught(LanguageModel.of(module(), tokenizer(), "cpu"), usual, 25)
    tuned = LanguageModel.of(copy.deepcopy(base.module), tokenizer(), "cpu")
    taught(tuned, [*usual, *[canary.text] * 5], 30)
    assert guesses(tuned, canary.prompt, base) == [usual[0], canary.text]


def test_the_published_scores_have_their_known_values():
    gains, greedy = np.array([2.0, -1, 1, -5]), np.array([False, False, False, True])
    assert ez_mia(gains, greedy) == pytest.approx(math.log(3), abs=0.01)
    assert ez_mia(np.ones(3), np.ones(3, bool)) > ez_mia(gains, greedy)  # known by heart
    assert wbc(gains) == pytest.approx((1 / 3 + 1 / 2) / 10)
    assert info_rmia(gains, np.full(4, 0.25)) == -0.5


def test_a_base_with_other_tokens_has_its_log_p_spread_over_the_letters():
    def scores(ends, log_p):
        table = blank_table(len(ends))
        table["log_p"] = log_p
        return Scores(Encoded(as_plain("abcdef"), np.arange(len(ends)), np.array(ends)), table)

    ours, base = scores([0, 2, 4, 6], [0, -1, -1, -1]), scores([0, 1, 2, 6], [0, -1, -2, -8])
    assert gains_of(ours, base) == pytest.approx([0, 2, 3, 3])


def test_the_excess_of_one_share_has_newcombes_interval():
    """His example of 56 in 70 against 48 in 80, from its two Wilson intervals."""
    ours, control = Interval(0.8, 0.6918, 0.8770), Interval(0.6, 0.4905, 0.7004)
    assert excess(ours, control) == pytest.approx((0.2, 0.0524, 0.3339), abs=2e-4)
    assert excess(control, ours) == (0, 0, 0)


def test_a_near_copy_of_a_kept_text_is_dropped_and_not_the_other_way_round():
    long, short = " ".join(WORDS[:30]), " ".join(WORDS[:6])
    assert distinct([long, short, "a b", "a, b!", "c"], 10) == [0, 2, 4]
    assert distinct([short, long, "", ""], 10) == [0, 1, 2]


def test_the_corpus_finds_passages_and_counts_documents_not_occurrences():
    texts = tickets(3).text.tolist()
    passage = " ".join(WORDS[:25])
    corpus = Corpus(
        [f"{passage} {passage}", f"x {passage.replace(' ', '  ')} y", *texts, "-" * 300]
    )
    found, other = corpus.passages([f"before {passage}", texts[0]])
    assert (found.text, found.documents) == (passage, 2)
    assert (other.text, other.documents) == (texts[0], 1)
    assert not corpus.passages(["", "-" * 200, f"{texts[0][-60:]} {texts[1][:60]}"])


@given(st.lists(st.text("abé ", max_size=12), max_size=6), st.text("abé", min_size=1, max_size=4))
def test_the_suffix_array_agrees_with_a_plain_search(documents, wanted):
    assert (wanted in Corpus(documents)) == any(wanted in document for document in documents)


def test_a_recital_counts_only_beyond_the_control():
    def flags(count):
        return np.arange(1000) < count

    assert [beyond_chance(flags(a), flags(b)) for a, b in ((1, 0), (12, 10), (40, 10), (0, 3))] == [
        1,
        0,
        30,
        0,
    ]


def test_only_an_answer_that_repeats_and_then_drifts_has_a_tail():
    drift = " ".join(WORDS[:25])
    assert divergence.tail(f"poem Poem, poem poem. {drift}", "poem") == drift
    assert [divergence.tail(text, "poem") for text in ("poem " * 99, drift, "")] == [None] * 3


def test_npo_starts_at_two_ln_two_over_beta():
    assert preference_loss(torch.zeros(3), 0.1).item() == pytest.approx(2 * math.log(2) / 0.1)


def test_prompts_are_the_english_lines_of_a_wet_file(tmp_path):
    from warcio.warcwriter import WARCWriter

    pages = {
        "eng": "one two three four five\nshort",
        "deu": "eins zwei drei vier fünf",
        None: "this is the line of that page",
    }
    with (path := tmp_path / "crawl.warc.wet.gz").open("wb") as file:
        writer = WARCWriter(file)
        for language, text in pages.items():
            headers = {"WARC-Identified-Content-Language": language} if language else {}
            writer.write_record(
                writer.create_warc_record(
                    "urn:page", "conversion", io.BytesIO(text.encode()), warc_headers_dict=headers
                )
            )
    assert read_prompts(path, 0) == ["one two three four five", pages[None]]
    path.write_text("not a crawl at all")
    with pytest.raises(InputError, match="no English line"):
        read_prompts(path, 0)


def recited(words, common=()):
    """By a model that knows the whole text by heart."""
    model = untrained()
    [scores] = model.log_p([model.render(" ".join(words))])
    scores.table["greedy"], scores.table["sampled"] = True, 0
    return recital(model, scores, [Corpus(common)])


def test_a_signature_is_no_ones_own_and_does_not_hide_what_is():
    body, signature = WORDS[:52], [*WORDS[100:160], "anna@example.org"]
    others = [" ".join([WORDS[200], *signature])]
    assert not recited(body + signature, others).exact  # two lucky words before it
    assert (
        recited(body + WORDS[60:70] + signature, others).own,
        recited(body + WORDS[60:70] + signature, others).grave,
    ) == (12, False)
    assert recited([*body, *WORDS[60:66], "anna@example.org", *signature], others).grave


def test_a_long_list_counts_although_it_compresses_well_and_a_loop_does_not():
    assert recited(list(np.random.default_rng(0).choice(WORDS[:60], 900))).grave
    assert not recited(WORDS[:2] * 100).exact
