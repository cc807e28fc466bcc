"""Sampling and ranking against a plain script, and whether windows in context find as much.

python -m benchmarks.sampling speed
python -m benchmarks.sampling windows
"""

import argparse
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.registry import print_header, print_row
from privaudit.audit.checks.extraction.samples import BATCH, WINDOW, Sampler
from privaudit.audit.models.hub import read_pretrained
from privaudit.audit.models.language import LanguageModel
from privaudit.audit.models.rendering import as_plain
from privaudit.audit.models.token_pass import token_pass
from privaudit.audit.models.tokens import Encoded, Scores, divided

TARGET, SMALL, TOKENS = "openai-community/gpt2", "distilbert/distilgpt2", 256
STRIDE = 6  # so that a window lies wholly inside each passage


def loaded(name: str) -> LanguageModel:
    return LanguageModel.of(*read_pretrained(name)[:2], None)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def generate(model: LanguageModel, count: int) -> torch.Tensor:
    start = torch.full((count, 1), model.start, device=model.device)
    how = {"do_sample": True, "top_k": 40, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return model.module.generate(
        start, attention_mask=torch.ones_like(start), pad_token_id=model.start, **how
    )


@torch.inference_mode()
def score_plainly(
    model: LanguageModel, others: list[LanguageModel], tokens: torch.Tensor
) -> list[float]:
    def loss(one: LanguageModel, some: torch.Tensor) -> float:
        return one.module(input_ids=some[None], labels=some[None]).loss.item()

    text = model.decode(tokens[1:].tolist())
    lower = torch.tensor(model.tokens_of([text.lower()])[0], device=model.device)
    window = min(loss(model, part) for part in tokens[1:].unfold(0, WINDOW, 1))
    return [
        *(loss(one, tokens) for one in (model, *others)),
        loss(model, lower),
        window,
        len(zlib.compress(text.encode())),
    ]


def speed() -> None:
    model, small = loaded(TARGET), loaded(SMALL)
    sampler, found = Sampler(model, [small, small], (), TOKENS, 0), {}
    generated = {
        size: seconds(lambda size=size: generate(model, size)) / size for size in (6, 32, 64, 128)
    }
    sampling = seconds(lambda: found.update(samples=sampler.sampled("top_k", 0, BATCH))) / BATCH
    ranking = seconds(lambda: sampler.ranked(*found["samples"])) / BATCH
    some = torch.tensor(found["samples"][0][:2], device=model.device)
    scoring = seconds(lambda: [score_plainly(model, [small, small], row) for row in some]) / len(
        some
    )
    print_header("Work", "Seconds a sample", "privaudit is faster by")
    for size, took in generated.items():
        print_row(f"`generate`, {size} at once", f"{took:.2f}", f"{took / sampling:.1f}")
    print_row("privaudit, sampling", f"{sampling:.2f}", "")
    plain = generated[6] + scoring
    print_row(
        "Plain script, with six rankings", f"{plain:.2f}", f"{plain / (sampling + ranking):.1f}"
    )
    print_row("privaudit, with six rankings", f"{sampling + ranking:.2f}", "")


def scores_of(model: LanguageModel, rows: np.ndarray) -> list[Scores]:
    texts = [Encoded(as_plain(" " * len(row)), row, np.arange(len(row))) for row in rows]
    return divided(texts, token_pass(model.network, texts, model.context, only_log_p=True).table)


def windows() -> None:
    """Licence passages that GPT-2 knows, of various lengths, are hidden in its own samples."""
    model, rng = loaded(TARGET), np.random.default_rng(0)
    tokens, _ = Sampler(model, (), (), 128, 0).sampled("top_k", 0, 96)
    licences = [
        " ".join(Path("/usr/share/common-licenses", n).read_text().split())
        for n in ("BSD", "GPL-2", "GPL-3", "Apache-2.0")
    ]
    known = []
    for scores in model.score(licences):
        right = sliding_window_view(scores.table["greedy"], 60).mean(axis=1)
        known += [
            scores.text.tokens[at : at + 60] for at in range(0, len(right), 30) if right[at] > 0.9
        ]
    count = min(len(known), 24)
    for row, place in enumerate(rng.permutation(len(known))[:count]):
        at = rng.integers(1, 69)
        tokens[row, at : at + 60] = known[place]
    log_p = np.array([one.log_p for one in scores_of(model, tokens)])
    parts = sliding_window_view(tokens[:, 1:], WINDOW, axis=1)[:, ::STRIDE]
    alone = [one.loss for one in scores_of(model, parts.reshape(-1, WINDOW))]
    rankings = {
        "In context (ours)": sliding_window_view(log_p, WINDOW, axis=1).mean(axis=2).max(axis=1),
        f"Alone, every {STRIDE} tokens": -np.reshape(alone, (len(tokens), -1)).min(axis=1),
        "No window: the whole sample": log_p.mean(axis=1),
    }
    print_header("Window", f"Of the {count} passages, among the first {count} of {len(tokens)}")
    for name, scores in rankings.items():
        print_row(name, (np.argsort(-scores)[:count] < count).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "windows"])
    speed() if parser.parse_args().what == "speed" else windows()


if __name__ == "__main__":
    main()
