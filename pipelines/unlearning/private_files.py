"""What shows single records, and so is written only on request: scores and saliency maps."""

from pathlib import Path

import numpy as np

from privaudit.audit import images
from privaudit.audit.checks.unlearning.check import Verified
from privaudit.audit.errors import InputError
from privaudit.audit.models.predictor import Predictor
from privaudit.audit.records import Records, join
from privaudit.pipelines.store import Store
from privaudit.pipelines.unlearning.deletion import Deletion
from privaudit.pipelines.unlearning.holdings import Holdings

SHOWN = 8


def write_scores(verified: Verified, deletion: Deletion, store: Store, out: Path) -> list[Path]:
    if verified.scores is None:
        return []
    store.write_private(out / "scores.csv", verified.scores, deletion.gone.members)
    return [out / "scores.csv"]


def check_saliency(holdings: Holdings, *models: Predictor) -> None:
    pictures = next(iter(holdings.sets.prepared.unrefined.values())).inputs
    if not images.axes(pictures) or any(one.native.network is None for one in models):
        raise InputError("--saliency needs single PyTorch networks that take images. Leave it out.")


def write_saliency(
    holdings: Holdings, deletion: Deletion, model: Predictor, store: Store, out: Path
) -> list[Path]:
    from privaudit.audit.checks.unlearning.saliency import saliency
    from privaudit.reports.charts import image_grid

    if not len(shown := _as_stored(holdings, deletion.gone.members.sample(SHOWN))):
        return []
    backbone, rows = holdings.opened.loaded.backbone, {}
    rows["Forgotten"] = np.moveaxis(images.channels_first(np.asarray(shown.inputs)), 1, -1)
    for name, one in (("Before", holdings.sets.target), ("After", model)):
        networks = [n for n in (backbone and backbone.network, one.native.network) if n]
        rows[name] = saliency(networks, shown, holdings.task)
    with store.private_file(out / "saliency.png", shown) as file:
        image_grid(rows, heat=True).savefig(file, format="png", dpi=130)
    return [out / "saliency.png"]


def _as_stored(holdings: Holdings, records: Records) -> Records:
    """Behind a frozen backbone, the records' inputs are its features."""
    parts = holdings.sets.prepared.unrefined.values()
    found = join([part.take(np.isin(part.contents, records.contents)) for part in parts])
    return found.take(np.unique(found.contents, return_index=True)[1])
