"""A language model's last layer and its cross-entropy in one operation, for a CPU.

The logits are made in tiles that stay in the processor's cache, and are read twice in all. Apart,
the two steps write and read the whole of them six times.
"""

from typing import Any

import torch

TILE = 1536  # tokens of the vocabulary


class HeadLoss(torch.autograd.Function):
    """Each row's loss, from its state, the weights of a layer without bias, and its true token.

    The weights' gradient goes straight to their `grad`, which is `room` if they have none yet.
    Fresh memory of that size costs a tenth of a step.
    """

    @staticmethod
    def forward(
        context: Any,
        states: torch.Tensor,
        weights: torch.Tensor,
        labels: torch.Tensor,
        room: torch.Tensor,
    ) -> torch.Tensor:
        context.weights, context.room = weights, room
        tiles, tops, sums = [], [], []
        for part in weights.split(TILE):
            tile = states @ part.T
            tops.append(tile.amax(dim=1, keepdim=True))
            tiles.append(tile.sub_(tops[-1]).exp_())
            sums.append(tile.sum(dim=1, keepdim=True))
        top = torch.cat(tops, dim=1)
        total = (top + torch.cat(sums, dim=1).log()).logsumexp(dim=1)
        # A tile times its column of these is the softmax.
        context.save_for_backward(states, labels, (top - total[:, None]).exp(), *tiles)
        return total - (states * weights[labels]).sum(dim=1)

    @staticmethod
    def backward(context: Any, given: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        (states, labels, scales, *tiles), weights = context.saved_tensors, context.weights
        given, kept = given[:, None], int(weights.grad is not None)
        if weights.requires_grad and not kept:
            weights.grad = context.room.resize_as_(weights)
        of_states = -given * weights[labels]
        for place, tile in enumerate(tiles):
            part, scale = slice(place * TILE, (place + 1) * TILE), given * scales[:, [place]]
            of_states.addcmul_(scale, tile @ weights[part])
            if weights.requires_grad:
                weights.grad[part].addmm_(tile.T, scale * states, beta=kept)
        if weights.requires_grad:
            weights.grad.index_add_(0, labels, -given * states)
        return of_states, None, None, None
