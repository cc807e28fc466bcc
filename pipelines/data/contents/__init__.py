"""What is in any file or folder, unpacked, without running anything from it."""

from privaudit.pipelines.data.contents.reader import contents_of, contents_of_bytes

__all__ = ["contents_of", "contents_of_bytes"]
