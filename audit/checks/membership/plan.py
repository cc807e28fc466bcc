"""Which attacks to run against a model, and how many references they get."""

from dataclasses import dataclass

from privaudit.audit.attacks import table
from privaudit.audit.data.records import Records
from privaudit.audit.inference.attack import Attack
from privaudit.audit.inference.signals import Access
from privaudit.audit.schema.settings import Settings
from privaudit.audit.tasks.classification import MOST_CLASSES_KEPT
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe

REFERENCES = 4
# Where one trains in about a second, start-up costs more than these do.
QUICK_REFERENCES = 12
MOST_ROWS_IF_QUICK, MOST_CELLS_IF_QUICK = 50_000, 3_000_000
# From so many records on, the last of those cost enough to be spared after a clear fail.
FEWER_REFERENCES, FEWEST_ROWS_TO_SPARE = 8, 10_000


@dataclass(frozen=True)
class AttackPlan:
    settings: Settings
    chosen: list[Attack]
    unfit: dict[str, str]  # why some of those cannot run against this kind of model
    access: Access

    @classmethod
    def of(cls, target: Predictor, settings: Settings) -> "AttackPlan":
        defaults = table.FOR_LABELS if target.labels_only else ()
        chosen = table.select_attacks(settings.attacks or ["default"], target.task, defaults)
        unfit = {attack.name: reason for attack in chosen if (reason := _unfit(attack, target))}
        gradients = any(a.signal == "gradients" and a.name not in unfit for a in chosen)
        return cls(settings, chosen, unfit, Access(target.labels_only, gradients))

    @property
    def attacks(self) -> list[Attack]:
        return [attack for attack in self.chosen if attack.name not in self.unfit]

    def needs_non_members(self, task: Task) -> bool:
        """Whether attacks were asked for that the test of the recipe does not run."""
        named = table.asked_by_name(self.settings.attacks, task)
        return bool({*named} - {"learned", "rmia_online"}) or not any(
            attack.can_pass for attack in self.attacks
        )

    def references(self, recipe: Recipe | None, pool: Records) -> int:
        if self.settings.references is not None:
            return self.settings.references
        quick = recipe is not None and is_quick(recipe, pool) and not self.access.labels_only
        usual = QUICK_REFERENCES if quick else REFERENCES
        return max((a.shadows or (usual if a.references else 0) for a in self.attacks), default=0)

    def fewest_references(self, usual: int, pool: Records) -> int:
        """How many of the usual number may do for a model that fails clearly."""
        is_fixed = self.settings.references is not None or any(a.shadows for a in self.attacks)
        may_spare = usual == QUICK_REFERENCES and len(pool) >= FEWEST_ROWS_TO_SPARE
        return FEWER_REFERENCES if may_spare and not is_fixed else usual

    def shortens(self, recipe: Recipe, pool: Records) -> bool:
        """Whether references train for fewer epochs. Shadow attacks need their overfitting."""
        allowed = not self.settings.full_references and not any(a.shadows for a in self.attacks)
        return allowed and recipe.has_short_form(pool)


def is_quick(recipe: Recipe, records: Records) -> bool:
    small = len(records) <= MOST_ROWS_IF_QUICK and records.inputs.size <= MOST_CELLS_IF_QUICK
    return recipe.is_quick and small


def _unfit(attack: Attack, target: Predictor) -> str | None:
    if attack.signal == "gradients" and target.native.network is None:
        return "It needs a PyTorch model."
    on_labels = attack.access == "labels"
    if attack.query is not None and on_labels and not target.task.independent_records:
        return "It changes a record's features, which a node of a graph does not allow."
    needs_classes = on_labels or attack.signal in ("entropy", "top", "posterior")
    if not target.task.classes:
        return "It needs a classifier." if needs_classes else None
    if target.labels_only and not on_labels and (needs_classes or not attack.references):
        return "It needs scores, and the model gives labels only."
    if attack.signal == "posterior" and len(target.task.classes) > MOST_CLASSES_KEPT:
        return f"It needs at most {MOST_CLASSES_KEPT} classes."
    return None
