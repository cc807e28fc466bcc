"""The process in a model's own environment. It keeps objects, and calls functions on request.

Its one argument is the JSON of `remote.Environment`.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO, Any


def main(environment: dict[str, Any]) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a model may print
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ends = (os.getppid(), Path(environment["folder"]))
    threading.Thread(target=_end_with, args=ends, daemon=True).start()
    warnings.simplefilter("ignore")
    own = str(Path(__file__).resolve().parent)
    others = [folder for folder in sys.path if str(Path(folder).resolve()) != own]
    sys.path[:] = [*environment["code"], *others, str(Path.cwd())]
    _make_importable(Path(__file__).parents[2])
    with suppress(EOFError):
        _serve(requests, replies)
    os._exit(0)  # a model's threads would keep it waiting


def _end_with(parent: int, folder: Path) -> None:
    """End when the command has: records must not stay in a stray process."""
    while os.getppid() == parent and folder.exists():
        time.sleep(0.2)
    os._exit(1)


def _make_importable(audit: Path) -> None:
    """Find our own modules, but none of the packages that are installed beside them."""
    for name, folders in (("privaudit", []), ("privaudit.audit", [str(audit)])):
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        sys.modules[name] = importlib.util.module_from_spec(spec)


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    from privaudit.audit.compute.portable import wire

    kept: dict[int, Any] = {}
    limited = None

    def keep(thing: Any) -> int:
        kept[id(thing)] = thing
        return id(thing)

    while True:
        content = wire.receive(requests)
        try:
            released, threads, module, name, arguments = wire.unpacked(content, kept.__getitem__)
            for number in released:
                kept.pop(number, None)
            function = getattr(importlib.import_module(module), name)
            if limited != (threads, len(sys.modules)):  # a library may have come since
                limited = (threads, len(sys.modules))
                _limit(threads)
            reply = wire.packed((None, function(*arguments[0], **arguments[1])), keep)
        except (Exception, SystemExit) as error:
            bases = [one.__name__ for one in type(error).__mro__ if one.__module__ == "builtins"]
            reply = wire.packed(((type(error).__name__, bases, str(error)), None), keep)
        wire.send(replies, reply)


def _limit(threads: int | None) -> None:
    if threads is None:
        return
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    with suppress(Exception):  # an old release does not know a new BLAS
        importlib.import_module("threadpoolctl").threadpool_limits(threads)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
