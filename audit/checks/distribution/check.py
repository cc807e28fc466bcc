"""The training set's class shares, from queries alone. A model leans to the classes it saw most."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import special

from privaudit.audit.data.records import Records
from privaudit.audit.inference.context import Context
from privaudit.audit.inference.jobs import Arrays, run_cached, stand_in
from privaudit.audit.inference.outcome import finding_of
from privaudit.audit.kinds.surrogates import surrogates
from privaudit.audit.schema.errors import NotApplicable
from privaudit.audit.schema.exhibits import Bars, Series, Table
from privaudit.audit.schema.result import Estimate, Finding
from privaudit.audit.schema.wording import figure, with_interval
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run, derived_seed

VERSION = 1  # part of the cache key
REFERENCES, MOST_PROBES, DRAWS, MOST_SHOWN = 8, 10_000, 200, 20
SPREAD = 3.0  # of the Dirichlet that references' shares come from
NAME = "total_variation"


def check_distribution(context: Context) -> Finding:
    task, seed = context.target.task, context.settings.seed
    size, members = len(task.classes), context.all_members
    probes, spare = context.non_members.divided(0.4, "probes", seed)
    probes = probes.take(np.arange(min(len(probes), MOST_PROBES)))
    classes = task.positions(probes.labels)
    if min(_counts(some, context).min() for some in (probes, spare)) < 3:
        raise NotApplicable("It needs about ten records of every class among --non-members.")
    truth, population = (_shares(_counts(s, context)) for s in (members, context.non_members))
    answers = np.exp(context.target(probes.inputs))
    references = _references(context, spare, probes, min(len(members), len(spare)))
    seen = np.stack([_leaning(one["confusion"]) for one in references])
    shares = np.stack([one["shares"] for one in references])
    inferred = _calibrated(seen, shares, _leaning(_confusion(answers, classes, size)))

    rng, errors = np.random.default_rng(seed), []
    for _ in range(DRAWS if size <= MOST_SHOWN else DRAWS // 5):
        again = _leaning(_confusion(answers, classes, size, rng.exponential(size=len(classes))))
        some = rng.integers(len(references), size=len(references))
        errors.append(_apart(_calibrated(seen[some], shares[some], again), truth))
    error, (low, high) = _apart(inferred, truth), np.quantile(errors, [0.025, 0.975])
    guesses = {"uniform": _apart(1 / size, truth), "population": _apart(population, truth)}
    metrics = {NAME: Estimate.of((error, min(low, error), max(high, error)))}
    metrics |= {f"{NAME}_of_{name}": Estimate(value=round(v, 6)) for name, v in guesses.items()}

    sample = members.sample(MOST_PROBES, seed)
    counted = _shares(np.bincount(context.target(sample.inputs).argmax(axis=1), minlength=size))
    reason = (
        f"The class shares inferred from queries are off by {with_interval(NAME, metrics[NAME])}"
    )
    if guesses["uniform"] < 0.03:
        reason += ". The classes are balanced, so guessing is as good, and this shows nothing."
    elif high < min(guesses.values()):
        reason += f", closer than the best guess without the model ({min(guesses.values()):.3f})."
    else:
        reason += f", and a guess without the model by {min(guesses.values()):.3f}: no clear gain."
    shown = np.sort(np.argsort(-truth, kind="stable")[:MOST_SHOWN])
    names = [str(task.classes[place]) for place in shown]
    series = {"True": truth, "Inferred": inferred, "Non-members": population}
    rows = [
        [name, *(f"{one[c]:.1%} ({one[c] * len(members):,.0f})" for one in (truth, inferred))]
        for name, c in zip(names, shown, strict=True)
    ]
    ceiling = figure(NAME, _apart(counted, truth))
    return finding_of(
        "distribution",
        status="info",
        reason=reason,
        metrics=metrics,
        exhibits=[
            Bars(
                title="Class shares, true and inferred",
                caption=(
                    "The attacker holds no training record, and sees only the model's answers on "
                    "outside records. The error is the share of records put in a wrong class."
                ),
                x_label="Share of the training set",
                categories=names,
                series=[
                    Series(name=n, values=v[shown].round(5).tolist()) for n, v in series.items()
                ],
            ),
            Table(
                title="Shares and counts",
                caption=(
                    "Counts assume that the attacker knows the size of the training set. Counting "
                    f"the model's answers on the training set itself is off by {ceiling}: that is "
                    "a ceiling and no attack, since it takes the records."
                ),
                columns=["Class", "True", "Inferred"],
                rows=rows,
            ),
        ],
    )


def _references(context: Context, spare: Records, probes: Records, most: int) -> list[Arrays]:
    target = context.target
    if context.recipe is not None:
        return _trained(context, context.recipe, spare, probes, most)
    if (own := context.recipe_for(context.members)) is not None:
        with suppress(ValueError, TypeError, RuntimeError):  # not every model can be trained anew
            return _trained(context, own, spare, probes, most)
    return _trained(context, surrogates(spare, target.task)[0], spare, probes, most)


def _trained(
    context: Context, recipe: Recipe, spare: Records, probes: Records, most: int
) -> list[Arrays]:
    settings, task = context.settings, context.target.task
    common = ("shares", VERSION, spare.digest, probes.digest, recipe.fingerprint, task.classes)
    labels_only, jobs = context.target.labels_only, {}
    for number in range(REFERENCES):
        run = Run(derived_seed(settings.seed, number, 3), device=settings.device)
        key = fingerprint(common, run.seed, most, labels_only)
        jobs[key] = partial(_on_random_shares, recipe, spare, probes, most, labels_only, run)
    step = "Training on random class shares"
    return run_cached(context, step, jobs, [spare, probes], torch=recipe.uses_torch)


def _on_random_shares(
    recipe: Recipe, spare: Records, probes: Records, most: int, labels_only: bool, run: Run
) -> Arrays:
    task, rng = recipe.task, np.random.default_rng(run.seed)
    classes, size = task.positions(spare.labels), len(task.classes)
    wanted, there = rng.dirichlet(np.full(size, SPREAD)), np.bincount(classes)
    # The two largest classes may fall short, or little would be left of the others.
    total = min(most, np.sort(there / wanted)[min(2, size - 2)])
    counts = np.clip(np.round(wanted * total), 3, there).astype(int)
    rows = [rng.permutation(np.flatnonzero(classes == c))[:n] for c, n in enumerate(counts)]
    model = stand_in(recipe, spare.take(np.sort(np.concatenate(rows))), run, probes.inputs)
    answers = np.exp(model(probes.inputs))
    answers = np.eye(size)[answers.argmax(axis=1)] if labels_only else answers
    confusion = _confusion(answers, task.positions(probes.labels), size)
    return {"shares": _shares(counts), "confusion": confusion}


def _confusion(
    answers: np.ndarray, classes: np.ndarray, size: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The mean answer to each class, with a little spread so that no share is zero."""
    chosen = (classes == np.arange(size)[:, None]) * (1 if weights is None else weights)
    return np.asarray((chosen @ answers + 0.5 / size) / (chosen.sum(axis=1, keepdims=True) + 0.5))


def _leaning(confusion: np.ndarray) -> np.ndarray:
    """Two readings for each class. One is the mean answer to balanced probes. The other is the mix
    of probes that the model answers with that same mix: for a calibrated model, its own shares."""
    size = len(confusion)
    steady = np.linalg.solve(np.eye(size) - confusion.T + 1, np.ones(size))
    logs = np.log(np.column_stack([confusion.mean(axis=0), steady.clip(1e-9)]))
    return np.asarray(logs - logs.mean(axis=0))


def _calibrated(seen: np.ndarray, shares: np.ndarray, leaning: np.ndarray) -> np.ndarray:
    """Log shares as a line in the readings, with an offset for each class."""
    logs = np.log(shares) - np.log(shares).mean(axis=1, keepdims=True)
    x, usual = seen.reshape(-1, 2), np.array([1.0, 0.0])
    slopes = usual + np.linalg.solve(x.T @ x + 0.01 * np.eye(2), x.T @ (logs.ravel() - x @ usual))
    misses = logs - seen @ slopes
    # Offsets count only as far as they stand out from the noise of so few references.
    offsets, noise = misses.mean(axis=0), misses.var(axis=0, ddof=1).mean() / len(misses)
    trust = max(1 - noise / (np.square(offsets).mean() + 1e-12), 0)
    return np.asarray(special.softmax(leaning @ slopes + trust * offsets))


def _counts(records: Records, context: Context) -> np.ndarray:
    task = context.target.task
    return np.bincount(task.positions(records.labels), minlength=len(task.classes))


def _shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / counts.sum())


def _apart(one: np.ndarray | float, other: np.ndarray) -> float:
    return float(np.abs(one - other).sum() / 2)
