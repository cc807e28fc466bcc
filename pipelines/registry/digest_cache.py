"""The digests of model folders, kept between commands so that each folder is read once."""

import logging
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from privaudit.audit import __version__
from privaudit.audit.schema.errors import described, is_disk_full
from privaudit.audit.schema.part import Part
from privaudit.pipelines.registry import locations
from privaudit.pipelines.registry.digests import files_digest, weights_digest
from privaudit.pipelines.registry.locations import Files
from privaudit.pipelines.registry.outside_weights import OutsideWeights, outside_weights
from privaudit.pipelines.state.store import atomic
from privaudit.pipelines.state.workspace import Workspace

log = logging.getLogger("privaudit")


class Digests(Part):
    files: str  # of everything in the folder
    weights: str | None
    outside: OutsideWeights | None = None  # what neither covers
    stamp: str  # of the folder's listing, and of the release that read it


STORED = TypeAdapter(dict[str, Digests])


class DigestCache:
    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self.client, self.scratch = workspace.client, scratch
        self.path = workspace.store.home / "digests.json"
        self.known, self.read_now = dict[str, Digests](), set[str]()
        with suppress(FileNotFoundError, ValidationError):
            self.known = STORED.validate_json(self.path.read_bytes())

    def of(self, location: str, files: Files, own: Files, *, anew: bool) -> Digests | None:
        """None if the files cannot be read. A remote listing has no times, and so misses a file
        that was replaced by one of its size: `anew` does not rely on that."""
        key = locations.key_of(location)
        anew = anew and not locations.is_local(location) and key not in self.read_now
        try:
            stamp = f"{__version__} {locations.listing(self.client, location, files)}"
            if anew or key not in self.known or self.known[key].stamp != stamp:
                self.known[key] = self._read(location, files, own, stamp)
                self.read_now.add(key)
        except Exception as error:  # of any store's library, or of a damaged model
            if is_disk_full(error):
                raise
            log.debug("A model's files cannot be read: %s", described(error))
            return None
        return self.known[key]

    def save(self) -> None:
        if self.read_now:
            with atomic(self.path) as file:
                file.write(STORED.dump_json(self.known))

    def _read(self, location: str, files: Files, own: Files, stamp: str) -> Digests:
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            whole = model = locations.fetch(self.client, location, files, Path(scratch, "whole"))
            if own != files:
                model = Path(scratch, "own")
                for name in own:
                    (model / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(whole / name, model / name)
            return Digests(
                files=files_digest(whole),
                weights=weights_digest(model),
                outside=outside_weights(model),
                stamp=stamp,
            )
