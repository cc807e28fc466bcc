"""Kills, and two commands at once."""

from pathlib import Path

import mlflow

from tests.support.office import QUICK, delete_rows, held, loads, numbers, start
from tests.support.sandbox import PROJECT


def test_a_kill_at_each_step_costs_no_second_version_and_loses_nothing(own_workspace):
    workspace = own_workspace
    ids = start(workspace)
    [old] = workspace.versions("m")
    workspace.write("ids.txt", "\n".join(ids[:3]))
    delete_rows(ids[:3])
    commands = (
        f"erase m --ids ids.txt --case R --received 2025-03-05 {QUICK}",
        "purge --case R --yes",
    )
    ran = workspace.shell(
        "python", "-m", "tests.support.killer", *commands, env={"PYTHONPATH": str(PROJECT)}
    )
    assert ran.code == 0, ran.text
    assert len(Path("steps.txt").read_text().splitlines()) >= 20
    result = workspace.with_result("cases report --case R").result
    case = result["erasure"]
    assert (
        result["verdict"],
        case["state"],
        case["matched_records"],
        case["affected_versions"],
    ) == ("pass", "closed", 3, ["1"])
    assert (numbers(workspace), held("m", 2, ids), loads(old.source)) == ([2], ids[3:], False)
    assert workspace.run("cases check").code == 0
    runs = mlflow.search_runs(search_all_experiments=True)
    assert set(runs.status) == {"FINISHED", "KILLED"}
    assert list(Path("home/scratch").iterdir()) == []


def test_two_at_once_of_which_one_is_an_mlflow_run_make_one_version(own_workspace):
    workspace = own_workspace
    ids = start(workspace)
    workspace.write("in/ids.txt", ids[0])
    job = (
        "name: m\nerase: {ids: ids.txt, case: R, received: 2025-11-25, holidays: [2025-12-25, "
        "2025-12-26]}\n"
    )
    workspace.write("in/job.yaml", job + Path("quick.yaml").read_text())
    processes = [
        workspace.spawn("privaudit", "erase", "--job", "in/job.yaml"),
        workspace.spawn(
            "mlflow",
            "run",
            PROJECT,
            "-e",
            "erase",
            "--env-manager",
            "local",
            "-P",
            "job=in/job.yaml",
        ),
    ]
    texts = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], texts
    assert numbers(workspace) == [1, 2]
    assert workspace.run("cases check").code == 0
    assert "2025-12-29" in workspace.run("cases").text
    assert ids[0].encode() not in Path("mlflow.db").read_bytes() + "".join(texts).encode()
