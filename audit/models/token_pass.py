"""One pass of a language model over some texts, in batches of like length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from privaudit.audit.compute.memory import keeping_freed_memory
from privaudit.audit.models.fused import Packed, largest
from privaudit.audit.models.tokens import Encoded, blank_table, windows
from privaudit.audit.models.transformer import PADDING, Transformer

TOP_K = 40
# On a CPU. Larger arrays come fresh from the system each time, which costs more than they save.
TOKENS_AT_ONCE, LOGITS_AT_ONCE = 1024, 7_500_000
GPU_FACTOR = 32
# A place's likeliest tokens. They stand for its whole distribution, which is too large to keep.
LIKELIEST = np.dtype([("token", "i4", TOP_K), ("log_p", "f4", TOP_K)])


class Passed(NamedTuple):
    table: np.ndarray  # with a row for each token, one text after another
    likeliest: np.ndarray  # likewise, if they were asked for


class Window(NamedTuple):
    places: np.ndarray  # of its tokens, among those of all the texts
    wanted: np.ndarray  # which of them it scores, from the second on
    source: np.ndarray | None


@torch.inference_mode()
@keeping_freed_memory()
def token_pass(
    network: Transformer,
    texts: Sequence[Encoded],
    context: int,
    *,
    only_log_p: bool = False,
    keep_likeliest: bool = False,
    against: np.ndarray | None = None,
) -> Passed:
    """Score every token once. `against` are another model's likeliest tokens for the same texts."""
    tokens = np.concatenate([np.zeros(0, np.int32), *(one.tokens for one in texts)])
    table, likeliest = blank_table(len(tokens)), np.zeros(len(tokens) * keep_likeliest, LIKELIEST)
    factor = GPU_FACTOR if network.device.type == "cuda" else 1
    rows = max(LOGITS_AT_ONCE * factor // network.vocabulary, 64)

    def matrix(parts: Sequence[np.ndarray], filler: int = PADDING) -> torch.Tensor:
        return torch.from_numpy(padded(parts, 1, filler)).to(network.device)

    is_long = len(tokens) > 2 * TOKENS_AT_ONCE
    packed = Packed(network.head_weights if is_long else (), rows)
    for batch in _batches(list(_windows(texts, context)), TOKENS_AT_ONCE * factor):
        sources = [one.source for one in batch if one.source is not None]
        given = matrix([tokens[one.places[:-1]] for one in batch])
        states = network.states(given, matrix(sources) if sources else None)
        states = states[matrix([one.wanted for one in batch], 0).bool()]
        places = np.concatenate([one.places[1:][one.wanted] for one in batch])
        count = -(-len(places) // rows)
        for at, some in zip(np.array_split(places, count), states.tensor_split(count), strict=True):
            with packed:
                logits = network.logits(some).float()
            log_p, wanted = torch.log_softmax(logits, 1, out=logits), matrix([tokens[at]]).T
            table["log_p"][at] = (own := log_p.gather(1, wanted)[:, 0]).cpu()
            if only_log_p:
                continue
            top, which = largest(log_p, TOP_K)
            if keep_likeliest:
                likeliest["log_p"][at, : top.shape[1]] = top.cpu()
                likeliest["token"][at, : top.shape[1]] = which.cpu()
            if against is not None:
                table["divergence"][at] = _divergence(against[at], log_p).cpu()
            for name, values in _further(log_p, own, top).items():
                table[name][at] = values.cpu()
    return Passed(table, likeliest)


def padded(
    rows: Sequence[Sequence[int] | np.ndarray], narrowest: int, filler: int = PADDING
) -> np.ndarray:
    """Rows of tokens as a matrix."""
    matrix = np.full((len(rows), max([*map(len, rows), narrowest])), filler, dtype=np.int64)
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return matrix


def _windows(texts: Sequence[Encoded], context: int) -> Iterator[Window]:
    """The windows that score anything, each up to the last token that it scores."""
    first = 0
    for text in texts:
        scored = text.scored
        for places, skip in windows(np.arange(len(text.tokens)), context):
            wanted = scored[places[1:]]
            wanted[:skip] = False
            if len(wanted := np.trim_zeros(wanted, "b")):
                yield Window(first + places[: len(wanted) + 1], wanted, text.source)
        first += len(text.tokens)


def _batches(parts: Sequence[Window], room: int) -> Iterator[list[Window]]:
    def size(part: Window) -> int:
        return len(part.places) + (0 if part.source is None else len(part.source))

    waiting, start = sorted(parts, key=size, reverse=True), 0
    while start < len(waiting):
        count = max(room // size(waiting[start]), 1)
        yield waiting[start : start + count]
        start += count


def _further(log_p: torch.Tensor, own: torch.Tensor, top: torch.Tensor) -> dict[str, torch.Tensor]:
    """The other columns, from the log p of all tokens, of the true ones and of the likeliest."""
    weighted = log_p.clamp_(min=-80).exp().mul_(log_p)
    mean = weighted.sum(dim=1)
    spread = (weighted.mul_(log_p).sum(dim=1) - mean**2).clamp(min=1e-6).sqrt()
    return {
        "standardised": (own - mean) / spread,
        "greedy": own >= top[:, 0],
        "sampled": (own - top.logsumexp(dim=1)).where(own >= top[:, -1], -torch.inf),
    }


def _divergence(likeliest: np.ndarray, log_p: torch.Tensor) -> torch.Tensor:
    """KL(base, ours) over the base's likeliest tokens, with all the others as one."""
    parts = (likeliest[name][:, : log_p.shape[1]].copy() for name in ("token", "log_p"))
    tokens, base = (torch.from_numpy(part).to(log_p.device) for part in parts)
    known = tokens.long().clamp(max=log_p.shape[1] - 1)  # a base's last layer may be padded
    ours = log_p.gather(1, known).clamp(min=-80)
    rests = [(1 - one.exp().sum(dim=1)).clamp(min=1e-6) for one in (base, ours)]
    return (base.exp() * (base - ours)).nansum(dim=1) + rests[0] * (rests[0] / rests[1]).log()
