"""The figures of the recipe, overall and in each group, as estimates for the version."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privaudit.audit.attacks.stand_ins import learned_scores, unfitted_scores
from privaudit.audit.checks.membership.from_recipe.growth import MARGIN, Growth, Losses, trend
from privaudit.audit.checks.membership.from_recipe.models import TENTHS, Models
from privaudit.audit.checks.membership.groups import FEWEST_IN_REFERENCES, is_suspect
from privaudit.audit.inference.each_output import of_output
from privaudit.audit.inference.evidence import Evidence
from privaudit.audit.inference.figures import FPRS
from privaudit.audit.inference.group_verdict import GROUP_AUC
from privaudit.audit.inference.judgement import MAIN_TPR
from privaudit.audit.schema.result import Estimate, GroupResult, GroupStanding
from privaudit.audit.stats.intervals import Interval, non_members_to_resolve
from privaudit.audit.stats.panel import Panel
from privaudit.audit.stats.roc import Roc

GROUP_ALPHA = 0.025  # in each look. A group is never passed by its interval alone
LEFT_OUT = 2000  # records that models of nine tenths must lack, between them


@dataclass(frozen=True)
class Measurement:
    """One look, with `count` models of halves and as many of quarters."""

    models: Models
    count: int
    alpha: float

    @property
    def limits(self) -> dict[str, float]:
        return self.models.context.policy.active("membership")

    @cached_property
    def by_attack(self) -> dict[str, dict[str, Interval]]:
        """The figures of the halves, by the attack's title."""
        found = {}
        for title, panel in self.panels.items():
            rates = {
                name: panel.tpr(fpr, self.alpha)
                for name, fpr in FPRS.items()
                if name == MAIN_TPR or panel.people >= non_members_to_resolve(fpr)
            }
            found[title] = {"auc": panel.auc(self.alpha)} | {k: v for k, v in rates.items() if v}
        return found

    @cached_property
    def of_halves(self) -> dict[str, Interval]:
        """Each figure of the halves, by the attack that shows the most."""
        every = list(self.by_attack.values())
        return {name: max(one[name] for one in every) for name in every[0]}

    @cached_property
    def figures(self) -> dict[str, Estimate]:
        return self.allowed_for(self.of_halves)

    def allowed_for(self, halves: dict[str, Interval]) -> dict[str, Estimate]:
        """Figures of the halves as estimates for the version."""
        return {
            name: Estimate.of(self.growth.applied(one, FPRS.get(name, 0.5)), self.limits.get(name))
            for name, one in halves.items()
        }

    def at_best(self, name: str) -> Interval:
        """A figure, if more references took away all error but the margin on the growth."""
        value, factor = self.of_halves[name].value, self.growth.factor.value
        growth = Growth(Interval(factor, factor / MARGIN, factor * MARGIN), jumps=False)
        return growth.applied(Interval(value, value, value), FPRS.get(name, 0.5))

    @cached_property
    def growth(self) -> Growth:
        return self._losses(None).growth(np.flatnonzero(self.models.counted), self._trend)

    @cached_property
    def panels(self) -> dict[str, Panel]:
        """The calibrated attacks on the counted records, by title."""
        return {k: one.take(self.models.counted) for k, one in list(self._panels.items())[:2]}

    @cached_property
    def groups(self) -> list[GroupResult]:
        return list(self._groups())

    def _groups(self) -> Iterator[GroupResult]:
        groupings, everyone = self.models.groupings, np.ones(len(self._person), bool)
        for whole in groupings:
            grouping, sizes = whole.take(self.models.rows), whole.counts().tolist()
            parts, losses = grouping.rows(everyone), self._losses(grouping.output)
            panels = self._panels
            if grouping.output is not None:
                own = unfitted_scores(of_output(self._halves, grouping.output))
                panels = panels | self._as_panels(own)
            enough = [len(set(self._person[rows])) >= FEWEST_IN_REFERENCES for rows in parts]
            alpha = GROUP_ALPHA / len(groupings) / max(sum(enough), 1) / len(self._panels)
            for name, size, rows, is_tested in zip(whole.names, sizes, parts, enough, strict=True):
                result = GroupResult(
                    by=grouping.by, name=name, members=size, non_members=0, metrics={}
                )
                result.standing = "too_small"
                if is_tested:
                    self._test(
                        result,
                        {k: one.take(rows) for k, one in panels.items()},
                        losses.growth(rows, self._trend),
                        alpha,
                    )
                if grouping.listed or result.is_of_concern:
                    yield result

    def _test(
        self, result: GroupResult, panels: dict[str, Panel], growth: Growth, alpha: float
    ) -> None:
        limit = self.limits.get(GROUP_AUC)
        # The trend is everyone's, so a group gets no credit for it.
        high = max(growth.factor.high, 1)
        growth = replace(growth, factor=growth.factor._replace(high=high))
        title = max(panels, key=lambda title: panels[title].roc.auc)
        auc = growth.applied(panels[title].auc(alpha))
        standing: GroupStanding = "measured"
        if limit is not None and auc.low > limit:
            standing = "exposed"
        elif is_suspect(auc, limit):
            standing = "suspect"
        elif limit is not None and growth.jumps:
            standing = "beyond_recipe"
        result.standing, result.attack = standing, f"{title}, on the recipe"
        result.metrics = {"auc": Estimate.of(auc, limit)}

    @cached_property
    def _halves(self) -> Evidence:
        return self.models.halves(self.count)

    @cached_property
    def _person(self) -> np.ndarray:
        return np.asarray(self.models.person[self.models.rows])

    @cached_property
    def _panels(self) -> dict[str, Panel]:
        halves, seed = self._halves, self.models.context.settings.seed
        return self._as_panels(learned_scores(halves, self._person, seed) | unfitted_scores(halves))

    def _as_panels(self, scores: dict[str, np.ndarray]) -> dict[str, Panel]:
        return {k: Panel(one, self._halves.inside, self._person) for k, one in scores.items()}

    @cached_property
    def _trend(self) -> float:
        def curve(evidence: Evidence) -> Roc:
            scores, *_ = unfitted_scores(evidence).values()
            return Roc.of(scores.ravel(), evidence.inside.ravel())

        rows, quarters = self.models.quarters(self.count)
        return trend(curve(quarters), curve(self._halves.take(rows)), quarters.inside.size)

    def _losses(self, output: int | None) -> Losses:
        return Losses.of(
            of_output(self._halves, output), of_output(self._most, output), self._person
        )

    @cached_property
    def _most(self) -> Evidence:
        """Models of nine tenths. A small group needs more of the tenths left out in turn."""
        models, size = self.models, len(self._person)
        counts = (one.take(models.rows).counts() for one in models.groupings)
        sizes = [n for some in counts for n in some if n >= FEWEST_IN_REFERENCES]
        share = max(LEFT_OUT / size, LEFT_OUT / 20 / min(sizes, default=size))
        return models.nine_tenths(int(np.clip(np.ceil(share * TENTHS), 2, TENTHS)))
