"""Keeping freed memory at hand during work that takes and frees the same amount at every step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the options of glibc's mallopt
IS_GLIBC = platform.libc_ver()[0] == "glibc"
LARGEST = 2**25  # as high as glibc raises the second by itself, with the first at twice that


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Memory that goes back to the system has to be cleared again, page by page."""
    if not IS_GLIBC:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)  # what earlier work has left
    libc.mallopt(MMAP_THRESHOLD, LARGEST)
    libc.mallopt(TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(TRIM_THRESHOLD, 2 * LARGEST)
