"""The models that are audited in the benchmarks, trained as a team would without privaudit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from torch import nn

from privaudit.pipelines.config.job import Data
from privaudit.pipelines.data.readers.pictures import decode


@dataclass(frozen=True)
class Setting:
    """The members and then the non-members: as arrays, and in `table` as a file has them."""

    x: np.ndarray
    y: np.ndarray
    members: int
    table: pd.DataFrame
    train: Callable[[np.ndarray, np.ndarray, int], Any]

    @property
    def member(self) -> np.ndarray:
        return np.arange(len(self.y)) < self.members

    def fit(self, rows: np.ndarray, seed: int) -> tuple[Any, float]:
        started = time.perf_counter()
        return self.train(self.x[rows], self.y[rows], seed), time.perf_counter() - started

    def probabilities(self, model: Any) -> np.ndarray:
        if not isinstance(model, nn.Module):
            return model.predict_proba(self.x)
        with torch.no_grad():
            logits = torch.cat([model(batch) for batch in torch.from_numpy(self.x).split(500)])
        return logits.double().softmax(dim=1).numpy()


def adult(data: Path, estimator: Callable[[int], Any]) -> Setting:
    """The first 16,000 rows are members, and the next 4,000 are not. Text is one-hot."""
    table = pd.read_csv(data / "adult/adult.csv", nrows=20_000)
    features = pd.get_dummies(table.drop(columns=["id", "income"]), dtype=int)
    y = (table.income == ">50K").to_numpy(dtype=int)
    table = features.assign(id=table.id, label=y)
    return Setting(
        features.to_numpy(float), y, 16_000, table, lambda x, y, seed: estimator(seed).fit(x, y)
    )


def forest(data: Path) -> Setting:
    return adult(data, lambda seed: RandomForestClassifier(random_state=seed))


def boosting(data: Path) -> Setting:
    options = {"max_iter": 400, "early_stopping": False}
    return adult(data, lambda seed: HistGradientBoostingClassifier(random_state=seed, **options))


def lenet(data: Path) -> Setting:
    """CIFAR-10: 10,000 members and 10,000 others."""
    path = data / "cifar10/train.parquet"
    table = pd.read_parquet(path)[:20_000]
    y = pd.factorize(table.label, sort=True)[0]
    return Setting(
        np.asarray(decode((cell["bytes"] for cell in table.image), len(table), Data(), path)),
        y,
        10_000,
        table.assign(label=y),
        train_lenet,
    )


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers((images - 0.5) / 0.25)


def train_lenet(x: np.ndarray, y: np.ndarray, seed: int) -> nn.Module:
    """A plain PyTorch loop, on every core."""
    torch.manual_seed(seed)
    model, records = (
        LeNet(),
        torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.002)
    for _ in range(30):
        for images, labels in torch.utils.data.DataLoader(records, 128, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.eval()


SETTINGS = {"forest": forest, "boosting": boosting, "lenet": lenet}
