"""The small built-in networks, mlp and lenet."""

from typing import Any

import numpy as np
import pandas as pd

from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network
from privaudit.audit.training.architectures import ARCHITECTURES
from privaudit.audit.training.networks import NetworkRecipe
from privaudit.audit.training.parameters import SmallParameters


class SmallRecipe(NetworkRecipe[SmallParameters]):
    @property
    def defences(self) -> tuple[str, ...]:
        private = () if self.parameters.batch_norm else ("epsilon",)
        return ("dropout", "augment", "relax_loss", *private)

    def build(self, records: Records, device: str | None) -> Network:
        inputs: Any = records.inputs
        encode = None
        if isinstance(inputs, pd.DataFrame) or (inputs.ndim == 2 and np.isnan(inputs).any()):
            from privaudit.audit.training.encoding import encoder

            encode = encoder(records, scaled=True, one_hot=True)
            inputs = encode.fit_transform(inputs)
        sample = np.asarray(inputs[:: max(len(inputs) // _sample_size(inputs), 1)])
        module = ARCHITECTURES[self.kind](sample, self.task.width, self.parameters)
        return Network.of(self.scaled(module, records), device, encode)


def _sample_size(inputs: np.ndarray) -> int:
    """Enough records to scale by, and few enough large images to hold in memory."""
    return int(np.clip(20_000_000 * len(inputs) // inputs.size, 32, 2000))
