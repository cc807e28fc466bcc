"""Saliency maps: which pixels a network's belief in the true class rests on."""

import numpy as np
import torch

from privaudit.audit.data import images
from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network, forward
from privaudit.audit.tasks.task import Task


def saliency(networks: list[Network], records: Records, task: Task) -> np.ndarray:
    """The size of the gradient at each pixel, through these networks in a row."""
    batch = networks[0].tensor(np.asarray(records.inputs)).float().requires_grad_()
    scores = batch
    for network in networks:
        scores = forward(network.module, scores)
    if scores.shape[1] > 1:
        targets = torch.tensor(task.positions(records.labels), device=scores.device)
        scores = scores.gather(1, targets[:, None])
    (gradient,) = torch.autograd.grad(scores.sum(), batch)
    return np.asarray(images.channels_first(gradient.abs().cpu().numpy()).max(axis=1))
