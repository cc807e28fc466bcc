"""The limits that a model is held to."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from privaudit.audit.schema.check import Limit, When
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.options import as_name
from privaudit.audit.schema.part import Part
from privaudit.audit.schema.settings import Release, Settings, TypedRelease
from privaudit.audit.schema.tables import CHECKS, FILES_CHECK, TASKS, CheckName, checks_run

Limits = Mapping[str, float | None]  # by name. None is off: the figure is measured and shown only
# How people write "nearly anything", and nobody's choice of a percentage.
NEARLY_ALL = 0.9


class Policy(Part):
    """The checks to run and, besides these fields, a section of limits under each check's name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, int | float | None]] = Field(init=False)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    checks: list[CheckName] = Field(default_factory=lambda: checks_run(When.BY_DEFAULT))
    release: Release | None = None  # None is answers, but that a gate follows the latest audit

    @classmethod
    def default(cls) -> "Policy":
        return cls().in_full()

    def in_full(self) -> "Policy":
        """The policy with every limit spelled out, as a result stores it.

        A check that borrows its limits gets no section, since that would give it a say.
        """
        sections = {
            name: self.limits(name)
            for name, check in CHECKS.items()
            if check.limits and (check.builds_on is None or name in self.__pydantic_extra__)
        }
        return Policy.model_validate({"checks": self.checks, "release": self.release, **sections})

    def releasing(self, release: Release | None) -> "Policy":
        """The policy with the option --release laid over it, which cannot loosen it."""
        if release is None or self.release == "files":
            return self
        return self.model_copy(update={"release": release})

    def only_for(self, release: Release) -> "Policy":
        """The policy under which that verdict decides, whichever does here."""
        if release == "files":
            return self.releasing(release)
        sections = {k: v for k, v in self.__pydantic_extra__.items() if k != FILES_CHECK}
        checks = [name for name in self.checks if name != FILES_CHECK]
        return Policy.model_validate({"checks": checks, "release": release, **sections})

    @property
    def decided_by(self) -> Release:
        """Whose verdict decides: that of the files, if they go out or their check is named."""
        named = FILES_CHECK in (*self.checks, *self.__pydantic_extra__)
        return "files" if named or self.release == "files" else "answers"

    def required(self, task: str | None = None) -> set[str]:
        """The checks of an audit. Some go by the task, whether they are listed or not."""
        listed = {*self.checks} - {*checks_run(When.IN_VERIFY, When.BY_TASK)}
        checks = listed.union(TASKS[task].checks if task else ()) or {"membership"}
        return checks | {FILES_CHECK} if self.decided_by == "files" else checks

    def asked(self, settings: Settings, task: str | None = None) -> set[str]:
        """The checks that decide an audit with those settings, and perhaps "all"."""
        policy = self.releasing(settings.release)
        checks = {*select_checks(settings.checks or ())} or policy.required(task)
        if policy.release == "files" or ("all" in checks and policy.decided_by == "files"):
            checks.add(FILES_CHECK)
        return checks

    @property
    def verifies(self) -> bool:
        """Whether it asks for a verification, besides an audit."""
        return not {*self.checks}.isdisjoint(checks_run(When.IN_VERIFY))

    def omitted(self) -> list[str]:
        """The default checks that this policy does without."""
        return [name for name in checks_run(When.BY_DEFAULT) if name not in self.required()]

    def omission(self) -> str | None:
        """Warn of omitted checks: a list replaces the default, but may have been meant to add."""
        if not (omitted := self.omitted()):
            return None
        return (
            f"The policy leaves out {' and '.join(omitted)}, which the default policy asks for. "
            "Its `checks` replace the default list: name there all that must pass."
        )

    def overruling(self, release: Release | None) -> list[str]:
        """Warn of a --release that was not followed."""
        if release != "answers" or self.release != "files":
            return []
        return ["The policy says `release: files`, and --release answers does not loosen that."]

    def limits(self, check: str) -> Limits:
        defaults = {name: limit.default for name, limit in CHECKS[check].limits.items()}
        borrowed = self.limits(base) if (base := CHECKS[check].builds_on) else {}
        return {**defaults, **borrowed, **self.__pydantic_extra__.get(check, {})}

    def limit(self, check: str, metric: str) -> float | None:
        return self.limits(check).get(CHECKS[check].limit_of(metric))

    def active(self, check: str) -> dict[str, float]:
        """The limits that are on."""
        return {name: limit for name, limit in self.limits(check).items() if limit is not None}

    def looser_than(self, other: "Policy", checks: Collection[str]) -> list[str]:
        """The limits of those checks that allow more here than in `other`."""
        return [
            f"{check} {metric} {'off' if limit is None else f'{limit:g}'}, not {wanted:g}"
            for check in checks
            for metric, limit in self.limits(check).items()
            if (wanted := other.limits(check)[metric]) is not None and is_looser(limit, wanted)
        ]


def written_policy() -> type[Part]:
    """The model of a policy as a user writes it. One in a result opens whatever its limits are."""
    fields: dict[str, Any] = {
        "schema_version": (Literal[1], Field(1, alias="schema")),
        "checks": (list[CheckName], Field(checks_run(When.BY_DEFAULT), min_length=1)),
        "release": (TypedRelease | None, None),
    }
    for name, check in CHECKS.items():
        if limits := {key: _field(key, limit) for key, limit in check.limits.items()}:
            title = f"{name.title().replace('_', '')}Limits"
            fields[name] = ((section := create_model(title, __base__=Part, **limits)), section())
    about = (
        "A key that a policy file leaves out keeps its default. One of model_file has the value "
        "that it has for membership."
    )
    return create_model("Policy", __base__=Part, __doc__=about, **fields)


def _field(name: str, limit: Limit) -> Any:
    bounds = Field(gt=limit.above, ge=0 if limit.above is None else None, le=limit.most)
    number: Any = int if type(limit.default) is int else float
    meant = BeforeValidator(partial(_as_meant, name, limit.doubtful_from))
    return Annotated[Annotated[number, bounds] | None, meant], limit.default


def _as_meant(name: str, doubtful_from: float | None, limit: Any) -> Any:
    if isinstance(limit, bool):
        raise ValueError(f"{name} needs a number, or null to turn the limit off")
    try:
        number = float(str(limit).strip().removesuffix("%"))
    except ValueError:
        return limit
    if str(limit).strip().endswith("%"):
        return round(number / 100, 12)
    if doubtful_from is not None and number >= doubtful_from and not NEARLY_ALL <= number < 1:
        raise ValueError(
            f"{name} is a fraction, so {number:g} would allow {number:.0%}. Write it with a "
            f"per cent sign, as {number:g}%, or write null to turn the limit off"
        )
    return limit


def is_looser(limit: float | None, than: float | None) -> bool:
    return than is not None and (limit is None or limit > than)


def select_checks(names: Sequence[str]) -> list[str]:
    asked = [as_name(name) for name in names]
    if unknown := [name for name in asked if name not in (*CHECKS, "all")]:
        known = [name for name, check in CHECKS.items() if check.run]
        raise InputError(f"There is no check {unknown[0]!r}. Choose from: {', '.join(known)}, all.")
    return asked
