"""Outside the checkout: from a wheel, from a git URL, and through `mlflow run`."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from sklearn.tree import DecisionTreeClassifier

from tests.support.samples import people, pipeline
from tests.support.sandbox import FILES, PROJECT, QUICK


def call(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory, workspace):
    """The working tree as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=PROJECT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, folder / name, follow_symlinks=False)
    for line in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
        call("git", *line.split(), cwd=folder)
    (table := people(500)).to_csv("members.csv", index=False)
    people(500, seed=1).to_csv("others.csv", index=False)
    workspace.register("sklearn", "m", pipeline(DecisionTreeClassifier(), table))
    return folder


def environment(folder):
    """It borrows our libraries, which take gigabytes, but not the link to the checkout."""
    call(sys.executable, "-m", "venv", folder)
    packages = next(folder.glob("lib/*/site-packages"))
    (borrowed := folder / "borrowed").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "privaudit" not in path.name:
            (borrowed / path.name).symlink_to(path)
    (packages / "borrowed.pth").write_text(str(borrowed))
    return folder / "bin", packages


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_under_one_name_and_runs(workspace, repository, tmp_path, source):
    programs, packages = environment(tmp_path / "env")
    what = f"git+{repository.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
        what = next(tmp_path.glob("*.whl"))
    before = set(packages.iterdir())
    call(programs / "pip", "install", "--no-deps", what)
    assert {path.name.partition("-")[0] for path in set(packages.iterdir()) - before} == {
        "privaudit"
    }
    ran = workspace.shell(programs / "privaudit", *f"audit models:/m/1 {FILES} {QUICK}".split())
    assert (ran.code, "FAIL" in ran.text) == (1, True), ran.text
    if source == "wheel":
        ran = workspace.shell(programs / "privaudit", "demo")
        assert (ran.code, len(list(Path("privaudit-demo").rglob("report.html")))) == (0, 3), (
            ran.text
        )


def test_mlflow_runs_it_from_a_git_url(workspace, repository, tmp_path):
    programs, _ = environment(tmp_path / "env")  # without privaudit, as conda.yaml builds it
    given = (
        "model=models:/m/1 members=members.csv non_members=others.csv label=outcome id=id "
        "checks=stored_records out=by-git"
    )
    words = [word for parameter in given.split() for word in ("-P", parameter)]
    ran = workspace.shell(
        programs / "python",
        "-m",
        "mlflow",
        "run",
        repository.as_uri(),
        "-e",
        "audit",
        "--env-manager",
        "local",
        *words,
        env={"PATH": f"{programs}:/usr/bin:/bin"},
    )
    assert ran.code == 0, ran.text
    assert json.loads(Path("by-git/result.json").read_text())["verdict"] == "pass"
