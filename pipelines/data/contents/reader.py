"""Telling a file's format by its first bytes, and giving its contents as pieces."""

import io
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from privaudit.audit.checks.stored.objects import Walk
from privaudit.audit.data.pieces import Contents, Holder, Obstacle, Piece, Place, Unread
from privaudit.pipelines.config import limits
from privaudit.pipelines.data.contents import arrays, onnx_graphs, packing, texts
from privaudit.pipelines.data.contents.packing import Allowance, Member, TooLarge
from privaudit.pipelines.data.contents.pickles import InertUnpickler
from privaudit.pipelines.data.readers import formats

HEAD, DEEPEST = 4096, 8
PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
# XGBoost's, LightGBM's and CatBoost's trees: their numbers are thresholds.
BOOSTER = re.compile(
    rb'\{(L\0{7}.|\s*")(learner|Config)|tree\r?\nversion=|CBM1|binf|CONFIG-offset', re.DOTALL
)
# Nothing is packed in these: torch's format before 1.6, SentencePiece, compiled Python, .DS_Store.
UNPACKED = re.compile(
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF|\n.\n.(<unk>|<pad>|<s>)|..\r\n.\0\0\0|\0\0\0\x01Bud1",
    re.DOTALL,
)


def contents_of(path: Path) -> Contents:
    """Every piece of a file, or of each file below a folder, and what could not be read."""
    for file in _files(path) if path.is_dir() else [path]:
        name = file.name if file == path else file.relative_to(path).as_posix()
        place = Place(f"the file {name}", Holder.FILE, name)
        try:
            size = file.stat().st_size
            with file.open("rb") as stream:
                yield from _Source(stream, size, name, place, Allowance.for_file(size)).read()
        except OSError:
            yield Unread(place, Obstacle.DAMAGED, None)


def contents_of_bytes(content: bytes, place: Place) -> Contents:
    size = len(content)
    return _Source(io.BytesIO(content), size, "", place, Allowance.for_file(size)).read()


def _files(folder: Path) -> list[Path]:
    """The files below a folder, and any folder that cannot be listed, to be reported as unread."""
    found, seen = list[Path](), set[Path]()
    walk = os.walk(folder, onerror=lambda e: found.append(Path(e.filename)), followlinks=True)
    for parent, folders, names in walk:
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        files = (Path(parent, name) for name in names)
        found += (file for file in files if file.is_file() or not file.exists())
    return sorted(found)


@dataclass(frozen=True)
class _Source:
    """A file, or something that was unpacked from one."""

    stream: IO[bytes]
    size: int
    name: str
    place: Place
    allowance: Allowance
    depth: int = 0

    def read(self) -> Contents:
        try:
            if self.depth > DEEPEST:
                raise TooLarge
            head = self.stream.read(HEAD)
            self.stream.seek(0)
            yield from self._by_format(head)
        except TooLarge:
            yield Unread(self.place, Obstacle.TOO_LARGE, None)
        except Exception:  # each library has its own ways to refuse a file
            with suppress(Exception):
                yield from self._raw()
            yield Unread(self.place, Obstacle.DAMAGED, self.size)

    def _by_format(self, head: bytes) -> Contents:
        if BOOSTER.match(head):
            return self._raw(parsed=True)
        if UNPACKED.match(head):
            return self._raw()
        if PICTURE.match(head):
            return [*self._raw(parsed=True), Unread(self.place, Obstacle.PICTURE, self.size)]
        if (table_format := formats.format_of(head)) is not None:
            return self._tables(table_format)
        readers: list[tuple[bool, Callable[[bytes], Contents]]] = [
            (head.startswith(b"PK\3\4"), self._zip),
            (head[257:262] == b"ustar", self._tar),
            (head.startswith(b"\x93NUMPY"), self._npy),
            (head[5:9] == b"\0\0\0{", self._safetensors),
            (head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5", self._pickles),
            (onnx_graphs.can_read(head, self.size), self._onnx),
            (texts.is_text(head), self._text),
            (head.startswith(tuple(packing.CODECS)), self._compressed),
        ]
        return next((read for fits, read in readers if fits), self._unknown)(head)

    def _inner(self, stream: IO[bytes], size: int, name: str = "") -> "_Source":
        return replace(self, stream=stream, size=size, name=name, depth=self.depth + 1)

    def _values(self, thing: Any) -> Contents:
        def unpack(content: bytes, _: Place) -> Contents:
            return self._inner(io.BytesIO(content), len(content)).read()

        # Marked as a file's, so that the walk keeps the place whatever it finds.
        place = replace(self.place, file=self.place.file or "")
        for found in Walk(unpack).through(thing, place):
            yield found if self.place.file else replace(found, place=self.place)

    def _raw(self, *, parsed: bool = False) -> Contents:
        self.stream.seek(0)
        rest = b""
        while block := self.stream.read(limits.CHUNK):
            yield Piece(self.place, rest + block, parsed=parsed)
            rest = block[-limits.OVERLAP :]

    def _unknown(self, _: bytes) -> Contents:
        yield from self._raw()
        yield Unread(self.place, Obstacle.FORMAT, self.size)

    def _compressed(self, head: bytes) -> Contents:
        stream, size = packing.decompressed(self.stream, head, self.allowance)
        if not size:  # zlib gives nothing, and no error, for a stream that is cut short
            return self._raw()
        return self._inner(stream, size, PurePosixPath(self.name).stem).read()

    def _zip(self, _: bytes) -> Contents:
        with zipfile.ZipFile(self.stream) as archive:
            members = packing.zip_members(archive, self.allowance)
            names = [member.name for member in members]
            if "xl/workbook.xml" in names:
                yield from self._tables(formats.WORKBOOK)
                members = [one for one in members if not one.name.startswith("xl/worksheets/s")]
            elif "indptr.npy" in names and sum(one.size for one in members) <= limits.IN_MEMORY:
                self.stream.seek(0)
                yield from self._values(dict(np.load(self.stream)))  # a sparse matrix
            elif any(name.endswith(("/data.pkl", "/archive_format")) for name in names):
                yield from self._torch(members)
                return
            yield from self._members(members)

    def _tar(self, _: bytes) -> Contents:
        with tarfile.open(fileobj=self.stream, mode="r:") as archive:
            yield from self._members(packing.tar_members(archive, self.allowance))

    def _members(self, members: Iterable[Member]) -> Contents:
        names, vectors, held = [], {}, 0
        for member in members:
            names.append(member.name)
            with member.open() as stream:
                whole = io.BytesIO(stream.read()) if member.size <= limits.SLAB else stream
                inner = self._inner(whole, member.size, member.name)
                for found in inner.read():
                    yield found
                    content = found.content if isinstance(found, Piece) else None
                    is_column = getattr(content, "ndim", 0) == 1
                    if is_column and member.name.endswith(".npy") and held < limits.IN_MEMORY:
                        vectors[member.name[:-4]], held = content, held + member.size
        yield Piece(self.place, "\n".join(names), parsed=True)
        if len(vectors) > 1:  # an .npz with an array for each column
            yield from self._values(vectors)

    def _torch(self, members: list[Member]) -> Contents:
        """Read torch's archive: a pickle that describes the tensors, and a file for each."""
        tensors: dict[str, arrays.StoredArray] = {}
        for member in (one for one in members if one.name.endswith("/data.pkl")):
            with member.open() as stream:
                unpickler = InertUnpickler(stream)
                yield from self._inner(stream, member.size)._unpickled(unpickler)
                folder = member.name.removesuffix(".pkl")
                tensors |= {f"{folder}/{key}": one for key, one in unpickler.tensors.items()}
        for member in (one for one in members if not one.name.endswith("/data.pkl")):
            with member.open() as stream:
                inner = self._inner(stream, member.size, member.name)
                if member.name in tensors:
                    yield from inner._array(tensors[member.name])
                elif re.search(r"/(data|constants|weights)/(\w+_)?\d+$", member.name):
                    yield from inner._raw()
                else:
                    yield from inner.read()

    def _array(self, array: arrays.StoredArray) -> Contents:
        if array.start + array.size > self.size:
            raise EOFError
        for slab in array.slabs(self.stream):
            yield from self._values(slab)

    def _npy(self, head: bytes) -> Contents:
        array = arrays.npy_array(self.stream)
        return self._pickles(head) if array.dtype.hasobject else self._array(array)

    def _safetensors(self, _: bytes) -> Contents:
        about, tensors = arrays.safetensors_arrays(self.stream)
        yield from self._values(about)
        for tensor in sorted(tensors, key=lambda one: one.start):
            yield from self._array(tensor)

    def _onnx(self, _: bytes) -> Contents:
        graph = onnx_graphs.read(self.stream)
        yield from self._values(graph.values)
        yield from self._raw(parsed=True)
        if graph.may_hide_rows:
            yield Unread(self.place, Obstacle.FORMAT, self.size)

    def _pickles(self, _: bytes) -> Contents:
        while self.stream.tell() < self.size:
            yield from self._unpickled(InertUnpickler(self.stream))

    def _unpickled(self, unpickler: InertUnpickler) -> Contents:
        thing, end = unpickler.load(), self.stream.tell()
        yield from self._values(thing)
        for array in unpickler.left.values():
            if array.dtype != np.uint8 or len(array.shape) > 1:
                yield from self._array(array)
            elif array.size > limits.UNPACKED:
                yield Unread(self.place, Obstacle.TOO_LARGE, array.size)
            else:  # bytes, which may be a file of their own
                self.stream.seek(array.start)
                yield from self._values(self.stream.read(array.size))
        self.stream.seek(end)

    def _tables(self, table_format: formats.TableFormat) -> Contents:
        self.stream.seek(0)
        for table in table_format.tables(self.stream, self.allowance.spend):
            yield from self._values(table)
        yield from self._raw(parsed=True)  # its metadata, and rows that were deleted from it

    def _text(self, head: bytes) -> Contents:
        header = ""
        for text in texts.stretches(self.stream, head, self.size):
            if "\0" in text:  # only its start was text
                yield from self._unknown(head)
                return
            if self.name == "schema.json" and b'"__loader__"' in head:
                yield Piece(self.place, text)  # skops: many nodes, and the arrays are beside it
                continue
            values = texts.document_in(text, self.name)
            if values is None and (values := formats.table_in(header + text)) is not None:
                header = header or text.partition("\n")[0] + "\n"
            yield Piece(self.place, text, parsed=values is not None)
            yield from self._values(values)
            if not isinstance(values, list | dict):  # a walk opens a document's long texts itself
                for content in texts.encoded_in(text):
                    yield from self._inner(io.BytesIO(content), len(content)).read()
