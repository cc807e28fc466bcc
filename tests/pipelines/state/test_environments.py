"""Building environments with the real uv, from wheels that the tests make."""

import os
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from privaudit.pipelines.state.environments import BuildError, Environments, Specification

MINOR = sys.version_info.minor


def wheel(folder, release, body=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"house-{release}-py3-none-any.whl", "w") as archive:
        about = f"house-{release}.dist-info"
        archive.writestr("house.py", f"print({release!r}){body}")
        archive.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: house\nVersion: {release}"
        )
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{about}/RECORD", "")


@pytest.fixture
def environments(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for release in ("1.0", "2.0"):
        wheel(tmp_path / "index", release)
    settings = f"[install]\nno-index = true\nextra-index-url =\nfind-links = {tmp_path}/index"
    (tmp_path / "pip.conf").write_text(settings)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    steps = []
    return Environments(tmp_path / "environments", progress=lambda *s: steps.append(s)), steps


def wanting(folder, requirements, *pins, hints=()):
    folder.mkdir(exist_ok=True)
    (folder / "requirements.txt").write_text(requirements)
    return Specification(folder, MINOR, pins, hints)


def imported(python):
    return subprocess.check_output([python, "-c", "import house"], text=True).strip()


def test_commands_side_by_side_build_once_and_clear_an_interrupted_build(environments, tmp_path):
    (cache, steps), wanted = environments, wanting(tmp_path / "a", "house  # any", "house==1.0")
    (cache.folder / f"{wanted.digest}.123" / "bin").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        [python] = set(pool.map(cache.python_for, [wanted] * 3))
    assert cache.python_for(wanting(tmp_path / "b", "house", "house==1.0")) == python
    assert (imported(python), len(steps), len(list(cache.folder.glob("*/")))) == ("1.0", 2, 1)


def test_hints_hold_as_far_as_they_can(environments, tmp_path):
    wanted = wanting(tmp_path / "a", "house", hints=["house<2", "absent==1"])
    assert imported(environments[0].python_for(wanted)) == "1.0"


def test_a_wheel_in_the_model_counts_by_its_content(environments, tmp_path):
    for name in "ab":
        wanted = wanting(tmp_path / name, "wheels/house-3.0-py3-none-any.whl")
        wheel(wanted.folder / "wheels", "3.0", f"; print({name!r})")
        assert imported(environments[0].python_for(wanted)).split() == ["3.0", name]


def test_an_environment_that_is_long_unused_goes(environments, tmp_path):
    old = environments[0].python_for(wanting(tmp_path / "a", "house==1.0"))
    os.utime(old.parents[1], (0, 0))
    assert environments[0].python_for(wanting(tmp_path / "b", "house==2.0")).exists()
    assert not old.parents[1].exists()


def test_a_failure_names_the_requirement_and_leaves_nothing(environments, tmp_path):
    with pytest.raises(BuildError, match=r"^absent==4.2 cannot be installed"):
        environments[0].python_for(wanting(tmp_path / "a", "house==1.0\nabsent==4.2"))
    assert not list(environments[0].folder.glob("*/"))


def test_the_index_gets_its_password_and_the_message_does_not(environments, tmp_path, monkeypatch):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Authorization"])
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PIP_NO_INDEX", "0")
        monkeypatch.setenv(
            "PIP_INDEX_URL", f"http://me:s3cret@127.0.0.1:{server.server_port}/t0ken"
        )
        with pytest.raises(BuildError) as raised:
            environments[0].python_for(wanting(tmp_path / "a", "absent==4.2"))
        server.shutdown()
    assert any(asked)
    assert not any(word in str(raised.value) for word in ("s3cret", "t0ken"))
