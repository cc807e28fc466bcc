"""The projection of Deep Unlearning (Kodge et al. 2024), for one layer."""

from dataclasses import dataclass
from functools import cached_property

import torch


@dataclass(frozen=True)
class Subspace:
    """Directions in which vectors lie, and each one's share of their energy. By group."""

    directions: torch.Tensor  # groups, width, rank
    shares: torch.Tensor  # groups, 1, rank

    def importance(self, alpha: float) -> torch.Tensor:
        return alpha * self.shares / ((alpha - 1) * self.shares + 1)


class Spread:
    """Collects vectors: as they are while they are few, and then as their Gram matrix."""

    def __init__(self) -> None:
        self.rows: list[torch.Tensor] = []
        self.gram: torch.Tensor | None = None

    def add(self, rows: torch.Tensor) -> None:
        self.rows.append(rows.float())
        if self.gram is not None or sum(some.shape[1] for some in self.rows) > rows.shape[2]:
            joined = torch.cat(self.rows, dim=1)
            self.rows, self.gram = [], joined.mT @ joined + (0 if self.gram is None else self.gram)

    def space(self) -> Subspace:
        if self.gram is None:
            directions, sizes, _ = torch.linalg.svd(torch.cat(self.rows, 1).mT, full_matrices=False)
            energy = sizes**2
        else:
            energy, directions = torch.linalg.eigh(self.gram)
        energy = energy.clamp(min=0)[:, None]
        return Subspace(directions, energy / energy.sum(dim=2, keepdim=True).clamp(min=1e-30))


class Projection:
    """M (I - P_f + P_r P_f): the forget space goes, but for what it shares with the rest."""

    def __init__(self, retain: Spread, forget: Spread) -> None:
        self.spreads = retain, forget

    @cached_property
    def _spaces(self) -> tuple[Subspace, Subspace, torch.Tensor]:
        retain, forget = (spread.space() for spread in self.spreads)
        return retain, forget, retain.directions.mT @ forget.directions

    def __call__(
        self, matrix: torch.Tensor, alpha_retain: float, alpha_forget: float
    ) -> torch.Tensor:
        if not alpha_forget:
            return matrix
        retain, forget, between = self._spaces
        shared = matrix @ retain.directions * retain.importance(alpha_retain)
        alone = matrix @ forget.directions - shared @ between
        return matrix - alone * forget.importance(alpha_forget) @ forget.directions.mT
