"""Finding the user's own modules."""

import sys
from pathlib import Path


def make_importable(folder: Path) -> None:
    """Put a folder on the path: after installed packages, but before our own `pipelines`."""
    checkout = str(Path(__file__).parents[3])
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    if checkout in sys.path and (Path(checkout) / "MLproject").exists():
        sys.path.remove(checkout)
        sys.path.append(checkout)
