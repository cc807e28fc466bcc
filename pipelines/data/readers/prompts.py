"""Web text to cut prompts from."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.config.documents import existing, read_text

MOST_LINES, FEWEST_WORDS, LONGEST_LINE = 100_000, 5, 500
COMMON_ENGLISH = re.compile(
    r"\b(?:the|and|of|to|is|that|with|for|you|this|are|from)\b", re.IGNORECASE
)


def read_prompts(path: Path, seed: int) -> list[str]:
    """Lines of a text file, or of the English pages of a WET file. Of very many, a sample."""
    is_wet = ".wet" in (suffix.lower() for suffix in existing(path, "prompts file").suffixes)
    lines = _english_lines(path) if is_wet else read_text(path, "prompts file").splitlines()
    kept, rng = list[str](), random.Random(seed)
    for number, line in enumerate(line for line in lines if len(line.split()) >= FEWEST_WORDS):
        if number < MOST_LINES:
            kept.append(line[:LONGEST_LINE])
        elif (place := rng.randrange(number + 1)) < MOST_LINES:
            kept[place] = line[:LONGEST_LINE]
    if not kept:
        raise InputError(
            f"{path} has no {'English ' * is_wet}line of {FEWEST_WORDS} words. Give another."
        )
    return kept


def _english_lines(path: Path) -> Iterator[str]:
    from warcio.archiveiterator import ArchiveIterator
    from warcio.exceptions import ArchiveLoadFailed

    try:
        with path.open("rb") as file:
            for page in (page for page in ArchiveIterator(file) if page.rec_type == "conversion"):
                text = page.content_stream().read().decode(errors="replace")
                language = page.rec_headers.get_header("WARC-Identified-Content-Language")
                # Crawls before 2018 do not name the language.
                english = len(COMMON_ENGLISH.findall(text)) > 0.05 * len(text.split())
                if language == "eng" or (language is None and english):
                    yield from text.splitlines()
    except (ArchiveLoadFailed, OSError) as error:
        raise InputError(f"{path} cannot be read as a WET file. Check that it is whole.") from error
