"""Forgetting a class by projection: what is left of it, what the others lose, and the time.

python -m benchmarks.svd --data FOLDER
"""

import argparse
import time
from pathlib import Path

from benchmarks.registry import cifar10, print_header, print_row
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.training.recipe import Run
from privaudit.audit.unlearning.method import UnlearnRequest
from privaudit.audit.unlearning.table import METHODS

VIT = {"name": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "image_size": 64, "batch_size": 64}
MODELS = {"lenet": ("lenet", {}), "vit": ("timm", {**VIT, "epochs": 4, "learning_rate": 3e-4})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    records, task = cifar10(options.data, 20_000)
    trained, classes = records.draw("split", 1) < 0.5, task.positions(records.labels)
    test, truth, method = records.take(~trained), classes[~trained], METHODS["svd"]
    print_header(
        "Model",
        "Class",
        "Class, before",
        "After",
        "Others, before",
        "Change",
        "Seconds",
        "Speed-up",
        "Samples",
    )
    for name in options.models:
        recipe, seconds = recipe_for(*MODELS[name], task), None
        original = task.bind(recipe.fit(records.take(trained), Run(1)), records.inputs)
        before = original(test.inputs).argmax(axis=1) == truth
        for label in range(0, 10, 2):
            forget, retain = (records.take(trained & ((classes == label) == s)) for s in (1, 0))
            if seconds is None:
                started = time.perf_counter()
                recipe.fit(retain, Run(2))
                seconds = time.perf_counter() - started
            started = time.perf_counter()
            done = method.apply(
                UnlearnRequest(original, recipe, forget, retain, label), method.parameters()
            )
            took, own = time.perf_counter() - started, truth == label
            after = task.bind(done.native, test.inputs)(test.inputs).argmax(axis=1) == truth
            print_row(
                name,
                task.classes[label],
                *(f"{right.mean():.1%}" for right in (before[own], after[own], before[~own])),
                f"{100 * (after[~own].mean() - before[~own].mean()):+.1f}",
                f"{took:.1f} of {seconds:.0f}",
                f"{seconds / took:.1f}",
                f"{done.facts['samples_of_the_class']} + {done.facts['samples_of_other_classes']}",
            )


if __name__ == "__main__":
    main()
