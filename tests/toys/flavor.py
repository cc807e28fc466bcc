"""A made-up library with an interface and an MLflow flavor of its own, and our flavor for it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlflow.models import Model
from scipy import special

from privaudit.audit.flavors.flavor import Flavor
from privaudit.audit.models.native import Native
from privaudit.audit.training.recipe import Recipe


@dataclass
class Centroids:
    centres: np.ndarray

    @classmethod
    def learn(cls, x, places):
        return cls(np.array([x[places == one].mean(axis=0) for one in np.unique(places)]))

    def chances(self, x):
        return special.softmax(-((x[:, None] - self.centres) ** 2).sum(axis=2) / 2, axis=1)


def save_model(model, path, mlflow_model=None, **_):
    Path(path).mkdir()
    np.save(Path(path, "centres.npy"), model.centres)
    (mlflow_model or Model()).add_flavor("centroids", data="centres.npy").save(f"{path}/MLmodel")


def load_model(path):
    return Centroids(np.load(Path(path, "centres.npy")))


@dataclass
class CentroidsRecipe(Recipe):
    task: object
    description = fingerprint = "centroids of the classes"

    def fit(self, records, run):
        return FLAVOR.adapt(
            Centroids.learn(records.inputs, self.task.targets(records.labels)), None
        )


class CentroidsFlavor(Flavor):
    name, module, weights = "centroids", __name__, ("data",)

    def recognises(self, model):
        return isinstance(model, Centroids)

    def adapt(self, model, device):
        return Native(model, model.chances, "probabilities")

    def recipe(self, target, members):
        return CentroidsRecipe(target.task)


FLAVOR = CentroidsFlavor()
