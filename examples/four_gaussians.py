"""Deep Unlearning on a toy: four Gaussians, of which one is forgotten.

    python examples/four_gaussians.py --out four_gaussians.png

Draws the decision regions of a 5-layer MLP of width 5 with batch norm: as trained, after the
projection, and retrained without the class.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.training.recipe import Run
from privaudit.audit.unlearning.method import UnlearnRequest
from privaudit.audit.unlearning.table import METHODS
from privaudit.reports.charts import COLOURS

MEANS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
NETWORK = {"hidden": [5] * 4, "batch_norm": True, "epochs": 15, "learning_rate": 0.02}
FORGOTTEN = 0


def points(count: int, rng: np.random.Generator) -> Records:
    labels = rng.integers(4, size=count)
    return Records((MEANS[labels] + rng.normal(0, 0.5, (count, 2))).astype(np.float32), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("four_gaussians.png"))
    options, rng, task = parser.parse_args(), np.random.default_rng(0), Classification((0, 1, 2, 3))
    records, test, recipe = points(8000, rng), points(2000, rng), recipe_for("mlp", NETWORK, task)
    forget, retain = (records.take((records.labels == FORGOTTEN) == side) for side in (True, False))
    original, svd = task.bind(recipe.fit(records, Run(0)), test.inputs), METHODS["svd"]
    order = UnlearnRequest(original, recipe, forget, retain, FORGOTTEN)
    models = {
        "Original": original.native,
        "After svd": svd.apply(order, svd.parameters(trials=30)).native,
        "Retrained": recipe.fit(retain, Run(0)),
    }

    figure, colours = Figure((11, 4.1), layout="constrained"), ListedColormap(COLOURS[:4])
    side, own = np.linspace(-3, 3, 300, dtype=np.float32), test.labels == FORGOTTEN
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    for axes, (name, native) in zip(figure.subplots(1, 3), models.items(), strict=True):
        model, style = task.bind(native, test.inputs), {"cmap": colours, "vmin": 0, "vmax": 3}
        right = model(test.inputs).argmax(axis=1) == test.labels
        title = f"{name}\nforgotten class {right[own].mean():.1%}, others {right[~own].mean():.1%}"
        regions = model(grid).argmax(axis=1).reshape(len(side), -1)
        axes.imshow(regions, origin="lower", extent=(-3, 3, -3, 3), alpha=0.3, **style)
        axes.scatter(*test.inputs[:600].T, c=test.labels[:600], s=6, **style)
        axes.set(title=title, xlim=(-3, 3), ylim=(-3, 3))
        print(title.replace("\n", ": "))
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
