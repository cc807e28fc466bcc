"""Text in its usual encodings, and the documents and tables that it may spell."""

import ast
import base64
import io
import json
import re
import string
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any

from ruamel.yaml import YAML

from privaudit.pipelines.config import limits

CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
# Bytes that are not UTF-8 are read as Windows writes them.
WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
IN_BASE64 = bytes(byte in ALPHABET for byte in range(256))
# A tokenizer's table of characters is the one such run that ordinary models have.
CHARACTER_TABLE = re.compile(r'(?:(?<=charsmap":)|(?<=charsmap": ))"[\w+/=]+"')
BASE64 = re.compile(
    rb'(?<![\w+/-])(?<!charsmap":")(?<!charsmap": ")'
    rb"(?:[\w+/-]{200,}|(?:[\w+/-]{64,76}\r?\n){3,}[\w+/-]*)"
)


def is_text(head: bytes) -> bool:
    encoding = json.detect_encoding(head)
    text = head.decode(encoding, "replace")
    readable = encoding.startswith("utf-8") or 2 * len(text.encode("ascii", "ignore")) > len(text)
    return readable and not CONTROL.search(text)


def stretches(stream: IO[bytes], head: bytes, size: int) -> Iterator[str]:
    """A document whole, and a longer text in stretches that end with a line where they can."""
    encoding = json.detect_encoding(head)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    reader = io.TextIOWrapper(stream, encoding, errors, newline="")
    try:
        rest, length = "", size if size <= limits.DOCUMENT else limits.CHUNK
        while text := reader.read(length) + reader.readline(limits.CHUNK):
            yield rest + (text if text.isascii() else text.translate(WINDOWS))
            rest = "" if text.endswith(("\n", "\r")) else text[-limits.OVERLAP :]
    finally:
        reader.detach()


def document_in(text: str, name: str) -> Any:
    """The values of JSON, JSON Lines, YAML or Python code. None for any other text."""
    path = PurePosixPath(name.lower())
    is_yaml = path.suffix in (".yaml", ".yml") or path.name == "mlmodel"
    with suppress(Exception):  # it is searched as plain text then
        if path.suffix == ".py" and len(text) <= limits.SETTINGS:
            return list(_literals(text))
        if is_yaml and len(text) <= limits.SETTINGS:
            return [YAML(typ="safe", pure=True).load(text)]
        if text.lstrip()[:1] in ("{", "["):
            with suppress(ValueError):
                return json.loads(CHARACTER_TABLE.sub('""', text) if "charsmap" in text else text)
            return [json.loads(line) for line in text.split("\n") if line.strip()]
    return None


def encoded_in(text: str) -> Iterator[bytes]:
    """Whatever stands in the text in base 64."""
    data = text.encode()
    if b"\1" * 64 in data.translate(IN_BASE64):
        for run in (run for run in BASE64.findall(data) if len(set(run[:200])) > 10):  # no ruler
            with suppress(ValueError):
                yield base64.urlsafe_b64decode(run + b"==")


def _literals(code: str) -> Iterator[Any]:
    with warnings.catch_warnings(action="ignore"):
        waiting: list[Any] = [ast.parse(code)]
    while waiting:
        node = waiting.pop()
        try:
            yield ast.literal_eval(node)
        except (ValueError, TypeError):
            waiting += ast.iter_child_nodes(node)
