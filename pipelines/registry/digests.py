"""The two digests of a model's folder: of every file, and of what was learned."""

import hashlib
from pathlib import Path

from privaudit.pipelines.files.digests import file_digest

# What MLflow writes about a model. It differs each time that the same model is logged.
METADATA = frozenset(
    {
        "MLmodel",
        "conda.yaml",
        "python_env.yaml",
        "requirements.txt",
        "registered_model_meta",
        "input_example.json",
        "serving_input_example.json",
    }
)


def weights_digest(folder: Path) -> str | None:
    """Of all learned files together, which a model logged again shares. None if it has none."""
    files = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    found = sorted(file_digest(path) for path in files if path.name not in METADATA)
    return hashlib.sha256("\n".join(found).encode()).hexdigest() if found else None
