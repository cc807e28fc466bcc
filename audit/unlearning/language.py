"""Unlearning for language models: gradient ascent and NPO, each with a retain term."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn import functional

from privaudit.audit.data.texts import texts_of
from privaudit.audit.models.network import Network
from privaudit.audit.models.transformer import Transformer
from privaudit.audit.schema.errors import InputError
from privaudit.audit.training.feed import Feed
from privaudit.audit.training.loop import Plan, optimizer_for
from privaudit.audit.training.writer import Writer, token_rows
from privaudit.audit.unlearning.fine_tuner import DIVERGED
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import Ascent, Npo

EPOCHS, BATCH_SIZE, LEARNING_RATE, LENGTH = 3, 8, 2e-5, 1024
# From the rows' summed losses and numbers of tokens, and the rows themselves, to what is minimised.
ForgetTerm = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def gradient_ascent(request: UnlearnRequest, given: Ascent) -> Unlearned:
    return _unlearn(request, given, lambda rows, tokens: -per_token(rows))


def npo(request: UnlearnRequest, given: Npo) -> Unlearned:
    """Negative preference optimisation (Zhang et al. 2024): an ascent that eases off by itself."""
    assert request.original.native.language is not None
    original = Writer(request.original.native.language.network)

    def term(rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            before = original(tokens)
        return preference_loss(before[:, 0] - rows[:, 0], given.beta)

    return _unlearn(request, given, term)


def preference_loss(log_ratio: torch.Tensor, beta: float) -> torch.Tensor:
    return 2 / beta * functional.softplus(beta * log_ratio).mean()


def per_token(rows: torch.Tensor) -> torch.Tensor:
    return rows[:, 0].sum() / rows[:, 1].sum().clamp(min=1)


def _unlearn(request: UnlearnRequest, given: Ascent, term: ForgetTerm) -> Unlearned:
    """Minimise the term in passes over the forgotten texts, with dropout off as in the original."""
    assert request.original.native.language is not None
    torch.manual_seed(request.run.seed)
    old = request.original.native.language
    model = replace(
        old, network=Transformer(copy.deepcopy(old.module).float().requires_grad_(True))
    )
    network = Network(Writer(model.network), model.device)
    reader = replace(model.as_learned, window=min(model.window, LENGTH))
    forget, retain = (
        Feed(network, token_rows(reader, texts_of(some.inputs)), request.original.task)
        for some in (request.forget, request.retain)
    )
    plan = Plan(
        given.epochs or EPOCHS, given.batch_size or BATCH_SIZE, given.learning_rate or LEARNING_RATE
    )
    optimizer, others = optimizer_for(network.module, plan), retain.endless(plan.batch_size)
    for epoch in range(plan.epochs):
        request.progress("Unlearning", epoch, plan.epochs)
        for tokens, _ in forget.shuffled(plan.batch_size):
            optimizer.zero_grad()
            term(network.module(tokens), tokens).backward()
            (given.retain_weight * per_token(network.module(next(others)[0]))).backward()
            if not torch.nn.utils.clip_grad_norm_(network.module.parameters(), 1.0).isfinite():
                raise InputError(DIVERGED)
            optimizer.step()
    optimizer.zero_grad()
    return Unlearned(model.native(), {"epochs": plan.epochs, "learning_rate": plan.learning_rate})
