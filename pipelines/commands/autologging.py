"""Keeping MLflow's autologging out of our work.

It would log every reference and attack model, and those were trained on the records.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from privaudit.audit.compute.executor import around_jobs

SWITCHBOARD = "mlflow.utils.autologging_utils"


@contextmanager
def without_autologging() -> Iterator[None]:
    """Turns autologging off, here and in workers, even if a recipe turns it on meanwhile.

    Afterwards it is as it was. MLflow takes seconds to import, so this waits for others to do that.
    """
    with around_jobs(without_autologging), ExitStack() as stack:

        def switch_off(switchboard: ModuleType) -> None:
            stack.enter_context(_switched_off(switchboard))

        if SWITCHBOARD in sys.modules:
            switch_off(sys.modules[SWITCHBOARD])
        else:
            finder = _AfterImport(SWITCHBOARD, switch_off)
            sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
            stack.callback(sys.meta_path.remove, finder)
        yield


@contextmanager
def _switched_off(switchboard: Any) -> Iterator[None]:
    """Switch it off. MLflow's `disable_autologging` cannot be nested, and undoes no `autolog`."""
    from mlflow.utils import import_hooks

    configs, hooks = switchboard.AUTOLOGGING_INTEGRATIONS, import_hooks._post_import_hooks
    before = dict(configs)
    # `mlflow.autolog()` leaves one of these for each library that is not imported yet.
    waiting = {library: list(some) for library, some in hooks.items()}
    switchboard._AUTOLOGGING_GLOBALLY_DISABLED += 1  # counted, since threads may overlap
    try:
        yield
    finally:
        for flavor, config in list(configs.items()):
            if config != (earlier := before.get(flavor, {})):
                switchboard.revert_patches(flavor)
                if earlier and flavor != "mlflow":
                    options = dict(earlier)
                    options.pop(switchboard.AUTOLOGGING_CONF_KEY_IS_GLOBALLY_CONFIGURED, None)
                    switchboard.get_autolog_function(flavor)(**options)
                configs[flavor] = earlier
        hooks.clear()
        for library, some in waiting.items():
            for hook in some:  # it runs at once if we have imported its library
                import_hooks.register_post_import_hook(hook, library)
        switchboard._AUTOLOGGING_GLOBALLY_DISABLED = max(
            switchboard._AUTOLOGGING_GLOBALLY_DISABLED - 1, 0
        )


class _AfterImport:
    """An import hook that calls `then` with one module, as soon as that has been executed."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self.name, self.then = name, then

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self.name or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            self.then(module)

        loader.exec_module = execute_and_call
        return spec
