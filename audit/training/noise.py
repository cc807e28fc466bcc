"""The randomness of DP-SGD, straight from the operating system.

torch's generator for a CPU keeps 32 bits of its seed, and whoever tries them all can take the
noise off again.
"""

import secrets

import numpy as np
import torch
from opacus.optimizers import DPOptimizer


def uniform(count: int) -> torch.Tensor:
    """Numbers strictly between 0 and 1, of 52 random bits each."""
    bits = np.frombuffer(secrets.token_bytes(8 * count), np.uint64) >> np.uint64(12)
    return torch.from_numpy((bits + 0.5) / 2.0**52)


class PrivateOptimizer(DPOptimizer):  # type: ignore[misc]
    """Opacus's optimizer, with noise that nobody can replay."""

    def add_noise(self) -> None:
        spread = self.noise_multiplier * self.max_grad_norm
        for weights in self.params:
            noise = spread * torch.special.ndtri(uniform(weights.numel()))
            weights.grad = weights.summed_grad + noise.view(weights.shape).to(weights)

    def step_on_nobody(self) -> None:
        """Takes a step of pure noise. Skipping it would show that the batch was empty."""
        self.zero_grad()
        for weights in self.params:
            weights.grad_sample = weights.new_zeros(0, *weights.shape)
        self.step()

    def release(self) -> None:
        """Takes the gradients, which have no noise, off the weights."""
        for weights in self.params:
            for name in ("grad_sample", "summed_grad"):
                vars(weights).pop(name, None)
