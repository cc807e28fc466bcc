"""Saliency maps of forgotten images, which are written only on request."""

from pathlib import Path

import numpy as np

from privaudit.audit.data import images
from privaudit.audit.data.records import Records, join
from privaudit.audit.inference.outcome import Grid
from privaudit.audit.schema.errors import InputError
from privaudit.audit.tasks.predictor import Predictor
from privaudit.pipelines.commands.unlearn.deletion import Deletion
from privaudit.pipelines.dataset.training_set import TrainingSet
from privaudit.pipelines.output.private import write_grid
from privaudit.pipelines.state.store import Store

SHOWN = 8


def check_saliency(training_set: TrainingSet, *models: Predictor) -> None:
    pictures = next(iter(training_set.unrefined.values())).inputs
    if not images.axes(pictures) or any(one.native.network is None for one in models):
        raise InputError("--saliency needs single PyTorch networks that take images. Leave it out.")


def write_saliency(
    training_set: TrainingSet, deletion: Deletion, model: Predictor, store: Store, out: Path
) -> list[Path]:
    from privaudit.audit.checks.unlearning.saliency import saliency

    if not len(shown := _as_stored(training_set, deletion.gone.members.sample(SHOWN))):
        return []
    backbone, rows = training_set.model.backbone, {}
    rows["Forgotten"] = np.moveaxis(images.channels_first(np.asarray(shown.inputs)), 1, -1)
    for name, one in (("Before", training_set.target), ("After", model)):
        networks = [n for n in (backbone and backbone.network, one.native.network) if n]
        rows[name] = saliency(networks, shown, training_set.task)
    return [write_grid(Grid(rows, shown), store, out / "saliency.png", heat=True)]


def _as_stored(training_set: TrainingSet, records: Records) -> Records:
    """The records with their images, where a frozen backbone has made features of them."""
    parts = training_set.unrefined.values()
    found = join([part.take(np.isin(part.contents, records.contents)) for part in parts])
    return found.take(np.unique(found.contents, return_index=True)[1])
