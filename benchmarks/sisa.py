"""Removing one person from a model of 10 shards, against training all of it again.

python -m benchmarks.sisa --data FOLDER
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.registry import cifar10, print_header, print_row
from privaudit.audit.compute.cache import MemoryCache
from privaudit.audit.compute.executor import Executor
from privaudit.audit.data.records import Records
from privaudit.audit.kinds.table import recipe_for
from privaudit.audit.tasks.classification import Classification
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.sharded import ShardedRecipe
from privaudit.audit.unlearning.exact import RETRAIN, SISA
from privaudit.audit.unlearning.method import Method, NoParameters, UnlearnRequest

PEOPLE = 5


def adult(data: Path) -> tuple[Records, Task]:
    table = pd.read_csv(data / "adult/adult.csv", dtype={"id": str})
    labels = table.income.to_numpy()
    features = table.drop(columns=["id", "income"])
    return Records(features, labels, table.id.to_numpy()), Classification.of(labels)


def timed(method: Method, order: UnlearnRequest) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    native = method.apply(order, NoParameters()).native
    seconds, sample = time.perf_counter() - started, order.retain.sample(2000).inputs
    return order.original.task.bind(native, sample)(sample), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    pictures = cifar10(options.data, 10_000)
    settings = {
        "Random forest, Adult": ("random_forest", 1, adult(options.data)),
        "LeNet, CIFAR-10": ("lenet", 1, pictures),
        "LeNet, CIFAR-10, 5 slices": ("lenet", 5, pictures),
    }
    print_header("Model", "Retraining, s", "sisa, s", "Speed-up", "Same as a fresh run")
    for name, (kind, slices, (records, task)) in settings.items():
        recipe, cache = ShardedRecipe(recipe_for(kind, {}, task), 10, slices, 0), MemoryCache()
        with Executor() as executor:
            means = {"cache": cache, "executor": executor}
            first = UnlearnRequest(None, recipe, records, records, **means)
            original = task.bind(RETRAIN.apply(first, NoParameters()).native, records.inputs)
            digests, seconds = [shard.digest() for shard in recipe.shards(records)], []
            for person in range(PEOPLE):
                theirs = np.arange(len(records)) == person
                retain = records.take(~theirs)
                intact = [one.number for one in recipe.shards(retain) if one.digest() in digests]
                order = UnlearnRequest(
                    original, recipe, records.take(theirs), retain, intact=intact, **means
                )
                answers, took = timed(SISA, order)
                seconds.append(took)
            fresh, whole = timed(RETRAIN, order)
        same = "yes" if np.array_equal(answers, fresh) else "no"
        print_row(
            name, f"{whole:.1f}", f"{np.mean(seconds):.1f}", f"{whole / np.mean(seconds):.1f}", same
        )


if __name__ == "__main__":
    main()
