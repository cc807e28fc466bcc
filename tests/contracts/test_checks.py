"""What every check in the table must do."""

import pkgutil

import pytest
from sklearn.linear_model import LogisticRegression

from privaudit.audit.data.records import Records
from privaudit.audit.run import run_audit
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import ModelInfo, Result
from privaudit.audit.schema.tables import CHECKS
from privaudit.pipelines.config.policies import policy_from
from privaudit.reports.render import render
from tests.support.samples import blobs, context
from tests.support.sandbox import PROJECT

pytestmark = pytest.mark.parametrize("name", CHECKS)
X, Y = blobs(1200)


def test_it_is_documented_and_can_be_found(name):
    pages = (page.read_text(encoding="utf-8") for page in PROJECT.glob("docs/*.md"))
    assert any(f"`{name}`" in page or f"\n{name}: " in page for page in pages)
    if isinstance(run := CHECKS[name].run, str):
        assert callable(pkgutil.resolve_name(run))


def test_a_policy_sets_its_limits_or_turns_them_off(name):
    defaults = {key: limit.default for key, limit in CHECKS[name].limits.items()}
    if not defaults:
        with pytest.raises(InputError, match="unknown key"):
            policy_from({name: {}}, "policy")
        return
    assert policy_from({name: defaults}, "policy").limits(name) == Policy.default().limits(name)
    assert policy_from({name: dict.fromkeys(defaults)}, "policy").active(name) == {}
    for key in defaults:
        for wrong in (True, -1):
            with pytest.raises(InputError, match=key):
                policy_from({name: {key: wrong}}, "policy")


def test_it_finds_nothing_in_a_model_that_never_saw_the_members(name):
    model = LogisticRegression().fit(*blobs(600, seed=1))
    sides = [
        Records(X[rows], Y[rows], groups={"g": X[rows, 0] > 0})
        for rows in (slice(600), slice(600, None))
    ]
    given = context(model, *sides, checks=[name])
    result = run_audit(given, ModelInfo(name="m"), []).result
    [finding] = result.findings
    assert (finding.check, finding.title) == (name, CHECKS[name].title)
    assert finding.status in ("pass", "info", "inconclusive", "not_tested"), finding.reason
    assert finding.metrics or (result.verdict, bool(finding.next_step)) == ("inconclusive", True)
    for metric, found in finding.metrics.items():
        assert found.limit == given.policy.limit(name, metric)
    assert finding.title in render(Result.model_validate_json(result.to_json()))
