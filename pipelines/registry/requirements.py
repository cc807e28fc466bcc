"""The packages that a saved model needs. MLflow would take seconds to infer them."""

import ast
import sys
from functools import cache
from importlib import metadata
from pathlib import Path


def pinned(*packages: str, code: Path | None = None) -> list[str]:
    """Pin these packages, and those that the modules in `code` import, to the releases here."""
    fixed = {one for one in packages if "==" in one}
    wanted = ({*packages} - fixed).union(_imported_packages(code))
    found = {name for package in wanted for name in _distributions().get(package, [package])[:1]}
    return sorted(fixed | {f"{name}=={metadata.version(name).partition('+')[0]}" for name in found})


def _imported_packages(code: Path | None) -> list[str]:
    names = set()
    for file in code.rglob("*.py") if code else ():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module or "")
    tops = {name.partition(".")[0] for name in names} - set(sys.stdlib_module_names) - {"privaudit"}
    return sorted(top for top in tops if top in _distributions())


@cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())
