"""The four attacks: labels and content, of an update of one record and of many."""

from dataclasses import dataclass, replace

import numpy as np

from privaudit.audit.checks.update.decoders import Basis, Decoder, matched, whole_counts
from privaudit.audit.checks.update.sets import Rebuilder, clustered
from privaudit.audit.checks.update.simulation import Updates

MOST_REBUILT = 200


@dataclass(frozen=True)
class UpdateSide:
    """Some records' classes, and their content if that is numbers."""

    classes: np.ndarray
    numbers: np.ndarray | None


@dataclass(frozen=True)
class Contest:
    """A figure for each tested update: the attack's, and that of each guess without the model."""

    attack: np.ndarray
    guesses: dict[str, np.ndarray]
    real: float | None  # on the update that really happened
    rebuilt: list[np.ndarray] | None = None  # the records of that one: by the attack, and guessed

    @classmethod
    def of(cls, attack: np.ndarray, guesses: dict[str, np.ndarray], real: bool) -> "Contest":
        """Set the `real` update, which is the last, apart from the simulated ones."""
        cut = len(attack) - real
        simulated = {name: one[:cut] for name, one in guesses.items()}
        return cls(attack[:cut], simulated, float(attack[-1]) if real else None)


@dataclass(frozen=True)
class Attacker:
    own: UpdateSide
    doubt: np.ndarray  # the earlier version's, on each of those records
    shadows: Updates
    size: int  # the number of classes

    def attack(
        self, other: UpdateSide, tested: Updates, real: tuple[UpdateSide, np.ndarray] | None
    ) -> tuple[Contest, Contest | None]:
        """The share of labels that are recovered, and the squared error of the content."""
        count, cut = self.shadows.rows.shape[1], len(tested.rows)
        known, changes, classes = self.shadows.changes, tested.changes, other.classes[tested.rows]
        if real:
            changes, classes = np.vstack([changes, real[1]]), np.vstack([classes, real[0].classes])
        if count <= self.size:  # a record that the model is sure of moves it very little
            known, changes = _unit_length(known), _unit_length(changes)
        decoder, truth = Decoder(known), self._shares(classes)
        usual = self._shares(self.own.classes[None])[0]
        counts, left_out = (
            np.stack([whole_counts(one, count, usual > 0) for one in shares])
            for shares in decoder.fit(self._shares(self.own.classes[self.shadows.rows]), changes)
        )

        def recovered(guess: np.ndarray) -> np.ndarray:
            return np.asarray(np.minimum(guess / count, truth).sum(axis=1))

        guesses = {"The usual shares": usual, "Equal shares": np.ones(self.size)}
        guessed = {name: recovered(whole_counts(one, count)) for name, one in guesses.items()}
        labels = Contest.of(recovered(counts), guessed, bool(real))
        if self.own.numbers is None or other.numbers is None:
            return labels, None
        kept = np.arange(cut if count == 1 else min(cut, MOST_REBUILT))
        sets = [other.numbers[rows] for rows in tested.rows[kept]]
        if real and real[0].numbers is not None:
            kept, sets = np.append(kept, cut), [*sets, real[0].numbers]
        space = Basis.of(self.own.numbers)
        codes = space.codes(self.own.numbers)
        rebuilder = Rebuilder(codes, self.own.classes, self.doubt, self.shadows.rows, self.size)
        if count == 1:
            made = list(decoder.fit(codes[self.shadows.rows[:, 0]], changes[kept])[0][:, None])
            others = {
                "The mean record": [0 * codes[:1]] * len(sets),
                "The mean of its true class": [*rebuilder.means[truth[kept].argmax(axis=1), None]],
            }
        else:
            made = rebuilder.rebuild(decoder, changes[kept], counts[kept], left_out)
            fixed = {
                "Class means": rebuilder.means[rebuilder.usual],
                "Clusters of outside records": clustered(codes, count),
                "Clusters, fitted to the matching": rebuilder.slots.mean(axis=0),
            }
            others = {name: [one] * len(sets) for name, one in fixed.items()}

        def errors(attempts: list[np.ndarray]) -> np.ndarray:
            pairs = zip(sets, map(space.numbers, attempts), strict=True)
            return np.array([np.square(one - matched(one, guess)).mean() for one, guess in pairs])

        guessed = {name: errors(one) for name, one in others.items()}
        content = Contest.of(errors(made), guessed, bool(real))
        last = (made[-1], list(others.values())[-1][-1])
        rebuilt = [matched(sets[-1], space.numbers(one)) for one in last] if real else None
        return labels, replace(content, rebuilt=rebuilt)

    def _shares(self, classes: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(one, minlength=self.size) / len(one) for one in classes])


def _unit_length(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1)[:, None] + 1e-30))
