"""Whether a network's knowledge is gone, or only hidden behind its last layers."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privaudit.audit.checks.unlearning.trial import ForgettingTrial
from privaudit.audit.data.records import Records, join
from privaudit.audit.models.layers import last_features
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.feed import Feed
from privaudit.audit.training.recipe import Run
from privaudit.audit.unlearning.fine_tuner import LARGEST_GRADIENT, FineTuner
from privaudit.audit.unlearning.method import UnlearnRequest

RATE, ROUND, BATCH = 0.01, 500, 64
MOST_WATCHED, MOST_TO_FIT = 256, 4000


def linear_probe(model: Predictor, trial: ForgettingTrial) -> np.ndarray:
    """Which of `trial.probed` a new last layer gets right. It is taught a forgotten class too."""
    network, task = model.native.network, trial.task
    if network is None or not task.classes or not len(trial.probed):
        raise NotApplicable("It needs a network that classifies.")
    taught = trial.retain if trial.label is None else join([trial.retain, trial.forget])
    taught = taught.sample(MOST_TO_FIT, trial.seed)
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=100))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        head.fit(last_features(network, taught.inputs), task.positions(taught.labels))
    answers = head.predict(last_features(network, trial.probed.inputs))
    return np.asarray(answers == task.positions(trial.probed.labels))


def relearn(model: Predictor, trial: ForgettingTrial, rounds: int, run: int) -> np.ndarray:
    """The loss on the forgotten records, at first and after each round of training on all."""
    seeded = Run(trial.seed + run)
    tuner = FineTuner(UnlearnRequest(model, None, trial.forget, trial.retain, run=seeded))
    everyone, watched = join([trial.forget, trial.retain]), trial.forget.sample(MOST_WATCHED)
    optimizer, losses = torch.optim.SGD(tuner.weights, RATE), [_loss(tuner, watched)]
    for _ in range(rounds):
        some = everyone.take(torch.randperm(len(everyone))[:ROUND].numpy())
        # In evaluation mode, so that batch norm's statistics do not pass for learning.
        for batch in Feed(tuner.network, some, tuner.task).shuffled(BATCH):
            optimizer.zero_grad()
            tuner.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(tuner.weights, LARGEST_GRADIENT)
            optimizer.step()
        losses.append(_loss(tuner, watched))
    return np.nan_to_num(losses, nan=1e6, posinf=1e6)


@torch.no_grad()
def _loss(tuner: FineTuner, records: Records) -> float:
    feed = Feed(tuner.network, records, tuner.task)
    parts = torch.arange(len(feed)).split(BATCH)
    return sum(float(tuner.loss(feed[rows])) * len(rows) for rows in parts) / len(feed)
