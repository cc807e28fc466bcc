"""Getting the file that a dataset input names.

Whoever could write to the run chose that address. Fetching it blindly would let them aim this
machine, with its credentials, at any host. So a host is reached only if the user has named it.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.request_utils import cloud_storage_http_request
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from privaudit.audit.schema.errors import is_disk_full
from privaudit.pipelines.registry import locations
from privaudit.pipelines.registry.dataset_inputs import DatasetInput
from privaudit.pipelines.state.client import Client

BUCKETS = ("s3", "gs")  # the address names only a bucket: the host is in the user's own settings
OWN_SERVER = ("runs", "mlflow-artifacts", "dbfs")  # as long as the address names no host
SECONDS, RETRIES, CHUNK = 60.0, 2, 2**20  # how long a host may be silent, and how often


class Unusable(Exception):  # noqa: N818
    """A dataset input cannot serve. The message completes a sentence about it."""


def copies_of(
    logged: DatasetInput, client: Client, folder: Path, hosts: Collection[str]
) -> Iterator[Path | Unusable]:
    """The files that may be the dataset, the likeliest first, or why one is not to be had."""
    address = str(logged.address)
    if logged.kind == "local":
        yield from _on_this_machine(address, logged.script)
    else:
        try:
            yield _fetched(logged, client, folder / "source", hosts)
        except Unusable as error:
            yield error
    # Teams also keep the file with the run, since their own path means nothing elsewhere.
    run = locations.plain(logged.artifacts)
    with suppress(Unusable), _fetching():
        for name in locations.files(client, run):
            if PurePosixPath(name).name == logged.file_name:
                yield locations.fetch(client, run, [name], folder / "run") / name


def _on_this_machine(address: str, script: str) -> Iterator[Path | Unusable]:
    text = local_file_uri_to_path(address) if address.startswith("file:") else address
    path, found = Path(os.path.expanduser(text)), []  # noqa: PTH111 (it never raises)
    for one in dict.fromkeys([path, Path(script).parent / path]):
        is_share = str(one).replace("\\", "/").startswith("//")  # Windows would log in there
        with suppress(OSError, ValueError):
            # No device or pipe, which never ends, and no folder that may be the whole disk.
            if not is_share and (one.is_file() or (one.suffix == ".parquet" and one.is_dir())):
                found.append(one)
    yield from found
    yield Unusable("is not a file on this machine")


def _fetched(logged: DatasetInput, client: Client, folder: Path, hosts: Collection[str]) -> Path:
    address = str(logged.address)
    try:
        url = parse_url(address)
    except LocationParseError:
        raise Unusable("has a malformed address") from None
    scheme, host = url.scheme or address.partition(":")[0], (url.host or "").lower()
    is_own = scheme in OWN_SERVER and "://" not in address
    if not is_own and (not url.scheme or not host or "\\" in address):
        raise Unusable(f"is in a source of the type {logged.kind!r}, which cannot be fetched")
    allowed = {one.lower() for one in hosts} & {host, f"{host}:{url.port}"}
    if not (is_own or scheme in BUCKETS or allowed):
        raise Unusable(f"lies on a host that is reached only if you allow it: --fetch-from {host}")
    folder.mkdir(parents=True, exist_ok=True)
    with _fetching():
        if scheme in ("http", "https"):
            return _downloaded(logged, folder)
        parent, _, name = address.rstrip("/").rpartition("/")
        with client.as_default():
            return Path(client.repository(parent).download_artifacts(name, str(folder)))


def _downloaded(logged: DatasetInput, folder: Path) -> Path:
    """Fetch over HTTP. MLflow's own dataset source would wait for a silent host for ever."""
    options = {"timeout": SECONDS, "stream": True, "allow_redirects": False}
    with cloud_storage_http_request("GET", logged.address, RETRIES, **options) as response:
        if (status := response.status_code) != HTTPStatus.OK:
            raise Unusable(f"cannot be fetched (HTTP {status})")
        headers = Message()
        headers["Content-Disposition"] = response.headers.get("Content-Disposition", "")
        path = folder / (Path(headers.get_filename(logged.file_name)).name or "dataset")
        with path.open("wb") as file:
            file.writelines(response.iter_content(CHUNK))
    return path


@contextmanager
def _fetching() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each store's library has errors of its own, which quote secrets
        if isinstance(error, Unusable) or is_disk_full(error):
            raise
        raise Unusable(f"cannot be fetched ({type(error).__name__})") from None
