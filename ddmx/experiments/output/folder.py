"""The output folder: locked, written atomically, and careful with files that are not its own."""

import errno
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from ddmx.atomic import Parts, write_whole
from ddmx.errors import DdmxError


class FolderError(DdmxError):
    """The output folder cannot be written, which ends the run."""


class Folder:
    """An output folder that this process has locked. Get one from `open_folder`.

    A manifest holds the digest of every file that ddmx published. Only a file that still has such
    a digest is ever replaced or removed.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.private = root / ".ddmx"
        self._scratch = self.private / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        self._manifest_path = self.private / "manifest.json"
        self._manifest: dict[str, list[str]] = {}
        if self._manifest_path.exists():
            try:
                self._manifest = json.loads(self._manifest_path.read_bytes())
            except ValueError:
                raise FolderError(
                    f"{self._manifest_path} is damaged. Delete it and the outputs that it listed; "
                    "the stored fits are kept."
                ) from None
        self._staged: dict[str, Path] = {}
        self._keys: dict[str, str] = {}

    def write(self, path: Path, content: Parts) -> None:
        """Create or replace a private file, whole or not at all."""
        with _writing(self.root):
            write_whole(path, content, self._scratch)

    def stage(self, name: str, content: bytes | Callable[[], Parts], key: str = "") -> None:
        """Prepare the output ``name``, which appears on `publish`.

        A file that was made under the same ``key`` is kept, without calling ``content``.
        """
        self._keys[name], path = key, self.root / name
        if key and path.is_file() and _digest(path) + key in self._manifest.get(name, []):
            self._staged[name] = path
            return
        draft = self._scratch / uuid4().hex
        self.write(draft, content() if callable(content) else [content])
        self._staged[name] = draft

    def is_foreign(self, name: str) -> bool:
        """Tell whether ``name`` exists and is not exactly what ddmx wrote there."""
        path = self.root / name
        if path.is_symlink() or path.is_dir():
            return True
        return path.exists() and _digest(path) not in self._manifest.get(name, [])

    def refusal(self, name: str) -> str:
        """Return the message for a foreign file."""
        return (
            f"{self.root / name} was not written by ddmx, or was edited since, so it is left as it "
            "is. Move it or choose another folder, and run again."
        )

    def publish(self) -> list[str]:
        """Put the staged files in place and remove stale ones. Return the names in the way."""
        with _writing(self.root):
            foreign = {name for name in self._staged | self._manifest if self.is_foreign(name)}
            digests = {name: _digest(p) for name, p in self._staged.items() if name not in foreign}
            new = {name: sorted({d, d + self._keys[name]}) for name, d in digests.items()}
            # Until the last file is moved, both versions count as ours: a kill may leave either.
            old = self._manifest
            self._record({name: old.get(name, []) + new.get(name, []) for name in old | new})
            for name in old.keys() - new.keys() - foreign:
                (self.root / name).unlink(missing_ok=True)
            for name in new:
                (self.root / name).parent.mkdir(exist_ok=True)
                self._staged[name].replace(self.root / name)
            self._record(new)
        return sorted(foreign & self._staged.keys())

    def _record(self, manifest: dict[str, list[str]]) -> None:
        self.write(self._manifest_path, [json.dumps(manifest).encode()])
        self._manifest = manifest


@contextmanager
def open_folder(root: Path) -> Iterator[Folder]:
    """Lock ``root`` for one run. The system releases the lock of a process that is killed."""
    lock = FileLock(root / ".ddmx" / "lock")
    with _writing(root):
        (root / ".ddmx").mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise FolderError(
                f"Another run is writing to {root}. Wait for it, or choose another folder."
            ) from None
    try:
        with _writing(root):
            folder = Folder(root)
        yield folder
    finally:
        shutil.rmtree(root / ".ddmx" / "scratch", ignore_errors=True)
        lock.release()


@contextmanager
def _writing(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise FolderError(
                f"The disk that holds {root} is full. Free some space and run the same command "
                "again; finished fits are kept."
            ) from error
        raise FolderError(f"Cannot write to {root}: {error}.") from error


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
