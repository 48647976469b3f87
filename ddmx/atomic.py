"""Files that are written whole or not at all, and checksums that show later damage."""

import os
import zlib
from collections.abc import Sequence
from mmap import mmap
from pathlib import Path
from uuid import uuid4

Parts = Sequence[bytes | memoryview]
"""The content of a file, in pieces, so that adding a checksum does not copy a large one."""
MARK = "ddmx_checksum"
"""What a checksum begins with."""


def write_whole(target: Path, parts: Parts, scratch: Path | None = None) -> None:
    """Create or replace ``target``, so that a crash or a full disk leaves an earlier file whole.

    The unfinished file lies beside it, or in the folder ``scratch`` on the same disk.
    """
    partial = (scratch or target.parent) / f".{uuid4().hex}.partial"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def with_checksum(content: bytes | memoryview) -> Parts:
    """Return ``content`` and the checksum that follows it."""
    return content, f"{MARK} {zlib.crc32(content):08x}".encode()


def verified(content: bytes | mmap) -> memoryview | None:
    """Return ``content`` without its checksum, or None if it does not end in the right one."""
    size = len(with_checksum(b"")[1])
    body = memoryview(content)[:-size]
    return body if content[-size:] == with_checksum(body)[1] else None
