"""The whole life of a model on a real MLflow server, and on S3 storage without one."""

import json
import time
from pathlib import Path

import mlflow
import pytest

from tests.services import servers
from tests.services.servers import HOST, KEYS, SECRETS
from tests.support.office import DATA, TABLE, TREE
from tests.support.sandbox import Sandbox

QUICK = "audit: {attacks: [learned], references: 2, workers: 1, skip_advisory: true}"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    with (
        servers.postgres() as database,
        servers.storage(folder, servers.free_port()) as s3,
        servers.mlflow_server(folder, database, s3.port) as server,
    ):
        yield folder, database, s3, server


@pytest.fixture
def team(services, tmp_path, monkeypatch):
    """Runs a command as someone with a private store of their own, and keeps what is said."""
    server, said = services[3], []
    (tmp_path / "cases").mkdir(mode=0o770)
    settings = {
        "MLFLOW_TRACKING_URI": f"http://{HOST}:{server.port}",
        "MLFLOW_TRACKING_USERNAME": "admin",
        "MLFLOW_TRACKING_PASSWORD": SECRETS["admin"],
        "PRIVAUDIT_KEY": "a key that the whole team has",
        "PRIVAUDIT_CASES": str(tmp_path / "cases"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("people.csv", index=False)
    workspace = Sandbox(tmp_path)

    def run(line, home="first", **env):
        ran = workspace.shell("privaudit", *line.split(), env={"PRIVAUDIT_HOME": home, **env})
        said.append(ran.text)
        assert "Traceback" not in ran.text, ran.text
        return ran

    run.workspace, run.said = workspace, said
    return run


def start(team, name, **env):
    team.workspace.write("job.yaml", f"name: {name}\ndata: {DATA}\nmodel: {TREE}\n{QUICK}")
    team.workspace.write("ids.txt", "\n".join(TABLE.id[:6]))
    ran = team("train job.yaml", **env)
    assert ran.code == 0, ran.text


def erase(team, name, **options):
    line = f"erase {name} --ids ids.txt --case {name} --received 2025-03-05 --job job.yaml"
    ran = team(line, **options)
    assert ran.code == 0, ran.text
    TABLE[6:].to_csv("people.csv", index=False)


def purged(team, name, **options):
    ran = team(f"purge --case {name} --yes --out out", **options)
    return ran.code, json.loads(Path("out/result.json").read_text())["erasure"]


def weights(folder):
    return len(list((folder / "s3").rglob("MLmodel")))


def test_a_server_that_goes_away_leaves_no_run_open_and_no_tag(team, services):
    server = services[3]
    start(team, "away")
    team.workspace.write(
        "slow.py",
        "import pathlib, time\nfrom sklearn.dummy import DummyClassifier\n"
        "def fit(x, y, seed):\n    pathlib.Path('begun').touch()\n    time.sleep(2)\n"
        "    return DummyClassifier().fit(x, y)",
    )
    for line in ("audit models:/away/1 --job job.yaml", "train job.yaml"):
        words = ["privaudit", *line.split(), "--recipe", "slow.py:fit"]
        process = team.workspace.spawn(*words, env={"PRIVAUDIT_HOME": "first"})
        while not Path("begun").exists() and process.poll() is None:
            time.sleep(0.1)
        server.stop()
        text = process.communicate(timeout=300)[0]
        server.__enter__()
        Path("begun").unlink()
        assert (process.returncode, "Traceback" in text) == (4, False), text
    assert "privaudit.verdict" not in team.workspace.tags("away")
    assert team("audit models:/away/1 --job job.yaml").code in (1, 3)
    assert "RUNNING" not in set(mlflow.search_runs(search_all_experiments=True).status)
    [version] = team.workspace.versions("away")
    mlflow.MlflowClient().delete_registered_model(version.name)


def test_two_people_carry_a_model_from_training_to_a_closed_case(team, services):
    folder, _, _, server = services
    in_address = {
        "MLFLOW_TRACKING_URI": f"http://admin:{SECRETS['admin']}@{HOST}:{server.port}",
        "MLFLOW_TRACKING_USERNAME": None,
        "MLFLOW_TRACKING_PASSWORD": None,
    }
    start(team, "m", **in_address)
    assert team("audit models:/m/1 --job job.yaml", home="second", **in_address).code in (1, 3)
    assert team("promote models:/m/1 --alias live").code == 1
    assert team("promote models:/m/1 --alias live --accept-risk test").code == 0
    wrong = team(
        "scan",
        MLFLOW_TRACKING_URI=f"http://admin:{SECRETS['ada']}@{HOST}:{server.port}",
        MLFLOW_TRACKING_PASSWORD=SECRETS["ada"],
    )
    assert (wrong.code, "credentials" in wrong.text) == (4, True)
    erase(team, "m")
    assert "Open erasure cases: 1" in team("scan m", home="second").text
    assert team("promote models:/m/2 --alias live --accept-risk test", home="second").code == 0

    before = weights(folder)
    code, case = purged(team, "m")
    assert (case["state"], weights(folder)) == ("open", before - 1)
    assert ["private store" in copy["what"] for copy in case["copies"]] == [True]
    code, case = purged(team, "m", home="second")
    assert (code, case["state"]) == (0, "closed")
    assert team("cases check", home="third").code == 0
    assert {path.stat().st_mode & 0o777 for path in Path("cases").glob("*/*")} <= {0o660, 0o640}

    runs = mlflow.search_runs(search_all_experiments=True).to_csv()
    tags = repr(
        [one.tags for one in (*mlflow.search_model_versions(), *mlflow.search_registered_models())]
    )
    files = [path for root in (folder / "s3", Path()) for path in root.rglob("*") if path.is_file()]
    everything = "".join([*team.said, runs, tags]).encode() + b"".join(
        p.read_bytes() for p in files
    )
    assert [name for name, secret in SECRETS.items() if secret.encode() in everything] == []


def test_a_case_stays_open_where_the_server_refuses_a_deletion(team, services):
    folder, _, _, server = services
    table = TABLE.assign(id="other-" + TABLE.id, hours=TABLE.hours + 1)
    table.to_csv("people.csv", index=False)
    start(team, "kept")
    team.workspace.write("ids.txt", "\n".join(table.id[:6]))
    assert (
        team("erase kept --ids ids.txt --case kept --received 2025-03-05 --job job.yaml").code == 0
    )
    table[6:].to_csv("people.csv", index=False)
    grant(server, "ada")
    before = weights(folder)
    code, case = purged(
        team, "kept", MLFLOW_TRACKING_USERNAME="ada", MLFLOW_TRACKING_PASSWORD=SECRETS["ada"]
    )
    assert (code, case["state"], weights(folder)) == (1, "open", before)
    assert ["could not be destroyed" in copy["note"] for copy in case["copies"]] == [True]
    assert purged(team, "kept")[1]["state"] == "closed"


def grant(server, user):
    """May edit everything, and delete nothing."""
    from mlflow.server.auth.client import AuthServiceClient

    client = AuthServiceClient(f"http://{HOST}:{server.port}")
    client.create_user(user, SECRETS[user])
    experiment = mlflow.get_experiment_by_name("privaudit").experiment_id
    client.grant_user_permission(user, "experiment", experiment, "EDIT")
    for model in mlflow.search_registered_models():
        client.grant_user_permission(user, "registered_model", model.name, "EDIT")


def test_a_client_that_talks_to_postgresql_and_s3_itself(team, services, tmp_path, monkeypatch):
    folder, _, s3, _ = services
    with servers.postgres() as database:
        settings = {
            **KEYS,
            "MLFLOW_S3_ENDPOINT_URL": f"http://{HOST}:{s3.port}",
            "MLFLOW_TRACKING_URI": database,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        mlflow.MlflowClient().create_experiment("privaudit", "s3://models/direct")
        start(team, "m")
        assert team("audit models:/m/1 --job job.yaml").code in (1, 3)
        refused = team("audit models:/m/1 --job job.yaml", AWS_SECRET_ACCESS_KEY=SECRETS["ada"])
        assert refused.code == 4, refused.text
        erase(team, "m")
        assert team("promote models:/m/2 --alias live --accept-risk test").code == 0
        before = weights(folder)
        assert (purged(team, "m")[1]["state"], weights(folder)) == ("closed", before - 1)
    assert [name for name, secret in SECRETS.items() if secret in "".join(team.said)] == []
