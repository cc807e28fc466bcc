"""DP-SGD, through Opacus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from privaudit.audit.schema.errors import InputError, require
from privaudit.audit.schema.part import Part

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
        from privaudit.audit.training.noise import PrivateOptimizer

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
        private = PrivateOptimizer(
            optimizer,
            noise_multiplier=noise,
            max_grad_norm=self.max_grad_norm,
            expected_batch_size=count / steps,
        )
        return private, hooks

    def batches(self, count: int, steps: int) -> Iterator["torch.Tensor"]:
        """Poisson sampling, which the accountant assumes. A batch may be empty."""
        from privaudit.audit.training.noise import uniform

        for _ in range(steps):
            yield (uniform(count) < 1 / steps).nonzero()[:, 0]
