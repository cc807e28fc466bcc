"""A frozen backbone. It never saw the records, so its features can stand in for them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from privaudit.audit.compute.cache import Cache
from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.data.records import Records
from privaudit.audit.models.network import Network

# Records are cached in groups by content. A killed run then resumes, and an added or erased
# record costs one group.
GROUPS = 64


@dataclass(frozen=True)
class Backbone:
    network: Network
    settings: str  # whatever decides the features besides the weights
    bfloat16: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same before and after export, which renames the weights."""
        module = self.network.module
        learned = (*module.parameters(), *module.buffers())  # batch norm's statistics are buffers
        arrays = (
            one.detach().cpu().contiguous().numpy() for one in learned if one.is_floating_point()
        )
        weights = sorted({hashlib.sha256(array.tobytes()).hexdigest() for array in arrays})
        return hashlib.sha256(repr((self.settings, self.bfloat16, weights)).encode()).hexdigest()

    def features(self, records: Records, cache: Cache, progress: Progress = quiet) -> Records:
        """The same records, with features for inputs."""
        contents = records.contents
        order = np.lexsort((contents, contents % GROUPS))
        groups = np.split(order, np.flatnonzero(np.diff(contents[order] % GROUPS)) + 1)
        found: list[np.ndarray] = []
        for rows in groups:
            key = f"features/{self.fingerprint}/{hashlib.sha256(contents[rows].data).hexdigest()}"
            if (entry := cache.get(key)) is None:
                progress("Computing the backbone's features", len(found), len(groups))
                some = records.take(rows)
                with torch.autocast(self.network.device.type, torch.bfloat16, self.bfloat16):
                    entry = {"features": self.network.predict(some.inputs).astype(np.float32)}
                cache.put(key, entry, some)
            found.append(entry["features"])
        features = np.concatenate(found)[np.argsort(order)]
        return replace(records, inputs=features, stand_for=contents, backbone=self.fingerprint)
