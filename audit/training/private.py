"""DP-SGD, through Opacus."""

import secrets
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from privaudit.audit.errors import InputError, require
from privaudit.audit.exhibits import Part

if TYPE_CHECKING:
    import torch


class Privacy(Part):
    """The guarantee to train for. Noise and batches never come from the job's seed: it is logged,
    and whoever could replay the noise could take it off again."""

    epsilon: float = Field(gt=0)
    delta: float = Field(1e-5, gt=0, lt=1)
    max_grad_norm: float = Field(1.0, gt=0)

    def protect(
        self, module: "torch.nn.Module", optimizer: Any, count: int, steps: int, epochs: int
    ) -> tuple[Any, Any]:
        """An optimizer that clips and adds noise, and the hooks to take off the module after."""
        opacus = require("opacus", "Training with differential privacy")
        try:
            noise = opacus.accountants.utils.get_noise_multiplier(
                target_epsilon=self.epsilon,
                target_delta=self.delta,
                sample_rate=1 / steps,
                steps=steps * epochs,
            )
        except ValueError as error:
            raise InputError(
                f"An epsilon of {self.epsilon} is out of reach. Raise it, or train fewer epochs."
            ) from error
        hooks = opacus.GradSampleModule(module)
        private = opacus.optimizers.DPOptimizer(
            optimizer,
            noise_multiplier=noise,
            max_grad_norm=self.max_grad_norm,
            expected_batch_size=count / steps,
            generator=_unseeded(next(module.parameters()).device),
        )
        return private, hooks

    def batches(self, count: int, steps: int) -> Iterator["torch.Tensor"]:
        """Poisson sampling, which the accountant assumes."""
        import torch

        generator = _unseeded("cpu")
        for _ in range(steps):
            if len(rows := torch.nonzero(torch.rand(count, generator=generator) < 1 / steps)[:, 0]):
                yield rows


def _unseeded(device: Any) -> "torch.Generator":
    import torch

    return torch.Generator(device).manual_seed(secrets.randbits(63))
