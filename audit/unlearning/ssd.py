"""Selective synaptic dampening (Foster et al. 2024): shrink what only forgotten records need."""

import math

import torch

from privaudit.audit.data.records import join
from privaudit.audit.training.feed import Feed
from privaudit.audit.unlearning.fine_tuner import FineTuner
from privaudit.audit.unlearning.method import Unlearned, UnlearnRequest
from privaudit.audit.unlearning.parameters import Ssd


def ssd(request: UnlearnRequest, given: Ssd) -> Unlearned:
    tuner = FineTuner(request)
    everyone = Feed(tuner.network, join([request.forget, request.retain]), tuner.task)
    importances = (_importance(tuner, one, given.batch_size) for one in (tuner.forget, everyone))
    pairs, dampened = list(zip(tuner.weights, *importances, strict=True)), 0
    with torch.no_grad():
        for weights, theirs, whole in pairs:
            chosen = theirs > given.alpha * whole
            weights[chosen] *= (given.dampening * whole / theirs)[chosen].clamp(max=1)
            dampened += int(chosen.sum())
    return tuner.result(weights_dampened=dampened)


def _importance(tuner: FineTuner, feed: Feed, size: int) -> list[torch.Tensor]:
    """The mean over batches of the squared gradient."""
    count = math.ceil(len(feed) / size)
    return [total / count for total in tuner.summed_gradients(feed.shuffled(size), power=2)]
