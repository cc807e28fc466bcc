"""MLflow's workspaces. Each has its own registry, but a version can point to another's files."""

from collections.abc import Iterator

from mlflow.tracking import _get_store
from mlflow.utils.workspace_context import ServerWorkspaceContext, get_request_workspace
from mlflow.utils.workspace_utils import DEFAULT_WORKSPACE_NAME

from privaudit.pipelines.state.client import Client


def current() -> str:
    return get_request_workspace() or DEFAULT_WORKSPACE_NAME


def are_enabled(client: Client) -> bool:
    return bool(_get_store(client.tracking_uri).supports_workspaces)


def each(client: Client) -> Iterator[str]:
    """Enters in turn every workspace that the user may see, the current one first."""
    yield (own := current())
    for other in client.list_workspaces() if are_enabled(client) else ():
        if other.name != own:
            with ServerWorkspaceContext(other.name):  # it leaves the environment alone
                yield other.name
