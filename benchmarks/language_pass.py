"""Tokens a second of one pass on a GPU, with GPT-2's architecture, beside a plain loop.

python -m benchmarks.language_pass
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from privaudit.audit.compute.devices import choose_device
from privaudit.audit.models.rendering import as_plain
from privaudit.audit.models.token_pass import padded, token_pass
from privaudit.audit.models.tokens import Encoded
from privaudit.audit.models.transformer import Transformer

SIZES = {"GPT-2": {}, "GPT-2 XL": {"n_embd": 1600, "n_layer": 48, "n_head": 25}}


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the peak of the GPU's memory in GB."""
    torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - started, torch.cuda.max_memory_allocated() / 1e9


@torch.inference_mode()
def plainly(network: Transformer, texts: list[Encoded]) -> None:
    """Only the log p of each token, in padded batches of 64."""
    for start in range(0, len(texts), 64):
        rows = torch.tensor(padded([one.tokens for one in texts[start:][:64]], 1, 0)).cuda()
        log_p = network.module(rows).logits[:, :-1].log_softmax(dim=2)
        log_p.gather(2, rows[:, 1:, None]).cpu()


def main() -> None:
    rng = np.random.default_rng(0)
    rows = [
        rng.integers(50_000, size=size, dtype=np.int32) for size in rng.integers(20, 200, 10_000)
    ]
    texts = [Encoded(as_plain(" " * len(row)), row, np.arange(len(row))) for row in rows]
    print("| Model | Texts | Work | Tokens a second | GPU memory |\n|---|---|---|---|---|")
    for name, size in SIZES.items():
        with choose_device("cuda"):
            network = Transformer(GPT2LMHeadModel(GPT2Config(**size)).eval())
        token_pass(network, texts[:300], 1024)
        ours = partial(token_pass, context=1024, keep_likeliest=True)
        runs = [
            ("A plain loop", plainly, 1000),
            ("privaudit", ours, 1000),
            ("privaudit", ours, 10_000),
        ]
        for title, work, count in runs:
            seconds, memory = measured(partial(work, network, texts[:count]))
            speed = sum(len(one.tokens) for one in texts[:count]) / seconds
            print(f"| {name} | {count:,} | {title} | {speed:,.0f} | {memory:.1f} GB |")


if __name__ == "__main__":
    main()
