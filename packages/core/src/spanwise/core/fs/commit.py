"""Atomic and durable replacement of the entries of a directory.

A commit stages new files, writes a journal, moves or copies what it replaces to a backup, and
installs the staged files. Until it retires the journal, recovery rolls it back. Its state is in
a hidden work directory inside the target directory, because the parent may be read-only or on
another filesystem.
"""

import contextlib
import ctypes
import errno
import functools
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spanwise.core._errors import ConfigError, DataError
from spanwise.core.fs.location import Location, list_relative_paths, resolve_location
from spanwise.core.fs.retry import call_with_retries
from spanwise.core.fs.temp_directory import create_temp_directory

WORK_NAME = ".spanwise"
_STAGED, _BACKUP, _JOURNAL, _LOCK = "staged", "backup", "journal.json", "lock"
_JOURNAL_VERSION = 1
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SYNC_THREADS = 16
_MAX_SERVER_COPY_BYTES = 5 * 10**9
"""The limit of S3's CopyObject."""

# A commit inside one of these is invisible, and the enclosing commit makes it durable.
_open_staging_directories: set[Path] = set()


class Commit(ABC):
    """One pending update of `directory`, from `open_commit`.

    Attributes:
        directory: The target directory.
        work_directory: Hidden state. The caller may keep files of its own there, which it deletes.
        staging_directory: The local directory that receives the new files.
        is_shared: Set it if other programs may write to `directory`. It then stays at its path
            during `publish`, which renames one entry at a time.
    """

    def __init__(self, directory: Location, work_name: str, staging_directory: Path) -> None:
        self.directory, self.work_directory = directory, directory / work_name
        self.staging_directory, self.is_shared = staging_directory, False

    @abstractmethod
    def publish(
        self, markers: Sequence[str], replace: Collection[str], keep: Collection[str] = ()
    ) -> None:
        """Replace each top-level entry that is staged or in `replace`, and leave all others.

        Args:
            markers: Base names of the files that tell readers that a directory is complete. They
                are installed last, in this order.
            replace: More top-level names to replace. One that is not staged is deleted.
            keep: Relative paths of existing files that stay although their entry is replaced.
        """

    @abstractmethod
    def recover(self) -> None:
        """Roll back an interrupted `publish`, and delete its temporary files. It is idempotent."""


@contextlib.contextmanager
def open_commit(directory: Location, work_name: str = WORK_NAME) -> Iterator[Commit]:
    """Lock `directory` if local, recover it, and yield a commit that rolls back unless published.

    Raises:
        ConfigError: If another commit holds the lock.
    """
    with contextlib.ExitStack() as stack:
        commit: Commit
        if directory.is_local:
            root = Path(directory.path).resolve()
            created = stack.enter_context(_lock_directory(root, work_name))
            commit = _LocalCommit(root, work_name, created)
        else:
            scratch = stack.enter_context(create_temp_directory(None))
            commit = _StoreCommit(directory, work_name, Path(scratch.path).resolve())
        commit.recover()
        try:
            commit.staging_directory.mkdir(exist_ok=True)
            _open_staging_directories.add(commit.staging_directory)
            yield commit
        finally:
            _open_staging_directories.discard(commit.staging_directory)
            with contextlib.suppress(OSError):  # The next commit repeats it.
                commit.recover()


def list_committed_files(directory: Location) -> dict[str, Location]:
    """Map each file of the last complete commit to its location, without writing anything.

    After an interrupted `publish`, some of these locations are in its backup.
    """
    journal, backup = _read_journal(directory / WORK_NAME), directory / WORK_NAME / _BACKUP
    saved = list_relative_paths(backup) if "order" in journal else []
    hidden = {WORK_NAME, *journal.get("added", ()), *journal.get("obsolete", ())}
    hidden.update(map(get_top_name, saved) if directory.is_local else ())
    files = {
        name: directory / name
        for name in list_relative_paths(directory)
        if name not in hidden and get_top_name(name) not in hidden
    }
    return files | {name: backup / name for name in saved}


def is_interrupted(directory: Location) -> bool:
    """Return whether `directory` may mix the files of two commits until it is recovered."""
    return "order" in _read_journal(directory / WORK_NAME)


def get_top_name(relative_path: str) -> str:
    """Return the first component of `relative_path`."""
    return relative_path.partition("/")[0]


def copy_file(source: Location, target: Location) -> None:
    """Copy a file between any two filesystems. `target` appears complete or not at all."""
    with source.open() as reader, target.create() as writer:
        shutil.copyfileobj(reader, writer)


def share_file(source: Location, target: Location) -> None:
    """Give an immutable file a second path on its filesystem, without reading it if possible."""
    if source.is_local:
        Path(target.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source.path, target.path)
        except OSError:  # The filesystem has no hard links.
            shutil.copy2(source.path, target.path)
    elif source.is_object_store and source.get_info().size <= _MAX_SERVER_COPY_BYTES:
        request = functools.partial(source.filesystem.copy_file, source.path, target.path)
        call_with_retries(request, str(source), "copied")
    else:
        copy_file(source, target)


class _LocalCommit(Commit):
    """Renames top-level entries."""

    def __init__(self, root: Path, work_name: str, created: Sequence[Path]) -> None:
        super().__init__(resolve_location(root), work_name, root / work_name / _STAGED)
        self._root, self._work_name, self._created = root, work_name, created
        self._snapshot = root.parent / f".{root.name}{WORK_NAME}"
        self._is_nested = not _open_staging_directories.isdisjoint(root.parents)

    def publish(
        self, markers: Sequence[str], replace: Collection[str], keep: Collection[str] = ()
    ) -> None:
        entries = {*os.listdir(self.staging_directory), *replace}
        for name in keep:
            if get_top_name(name) in entries and ".." not in name.split("/"):
                source, target = self._root / name, self.staging_directory / name
                if source.exists() and not target.exists():
                    share_file(resolve_location(source), resolve_location(target))
        parents = [path.parent for path in self._created]
        staged = [path for path in self.staging_directory.rglob("*") if not path.is_symlink()]
        self._sync_paths([*staged, *parents])
        order = _sort_for_install(entries, markers)
        if self.is_shared or self._is_nested or not self._exchange_with_snapshot():
            self._install_entries(self._root, order)
            return
        # Readers see the snapshot, so all changes appear at once, and a kill leaves the previous
        # content. The original directory returns because shells and containers hold its inode.
        try:
            self._sync_paths([self._root.parent])
            self._install_entries(self._snapshot, order)
        finally:
            self._roll_back(self._snapshot)
            _exchange_paths(self._root, self._snapshot)
        self._sync_paths([self._root.parent])

    def recover(self) -> None:
        self._roll_back(self._root)
        shutil.rmtree(self._snapshot, ignore_errors=True)
        for name in (_STAGED, _BACKUP):
            (self.work_directory / name).delete()
        _delete_partial_files(self.work_directory)

    def _install_entries(self, root: Path, order: Sequence[str]) -> None:
        work = root / self._work_name
        existing = [name for name in order if os.path.lexists(root / name)]
        (work / _BACKUP).mkdir()
        _write_undo_journal(resolve_location(work), order, set(existing))
        self._sync_paths([work / _JOURNAL, work, root])
        for name in reversed(existing):
            os.replace(root / name, work / _BACKUP / name)
        for name in order:
            if os.path.lexists(work / _STAGED / name):
                os.replace(work / _STAGED / name, root / name)
        self._retire_journal(root)

    def _roll_back(self, root: Path) -> None:
        backup = root / self._work_name / _BACKUP
        if journal := _read_journal(resolve_location(backup.parent)):
            saved = [name for name in journal["order"] if os.path.lexists(backup / name)]
            installed = {*saved, *journal["added"]}
            for name in reversed(journal["order"]):
                if name in installed:
                    resolve_location(root / name).delete()
            for name in saved:
                os.replace(backup / name, root / name)
            self._retire_journal(root)

    def _retire_journal(self, root: Path) -> None:
        self._sync_paths([root])
        (root / self._work_name / _JOURNAL).unlink()
        self._sync_paths([root / self._work_name])

    def _exchange_with_snapshot(self) -> bool:
        """Put a copy made of hard links at the directory's path, and return whether that worked.

        It fails on a mount point, on NFS and outside Linux, so no platform that forbids moving an
        open lock file ever does. The lock file is linked too, and so excludes other commits.
        """

        def ignore_staged(directory: str, names: list[str]) -> list[str]:
            return [_STAGED] if Path(directory) == self.staging_directory.parent else []

        try:
            shutil.copytree(
                self._root, self._snapshot, True, ignore=ignore_staged, copy_function=os.link
            )
            self._sync_paths(directory for directory, _, _ in self._snapshot.walk())
            _exchange_paths(self._root, self._snapshot)
        except OSError:
            return False
        return True

    def _sync_paths(self, paths: Iterable[Path]) -> None:
        if not self._is_nested:
            with ThreadPoolExecutor(_SYNC_THREADS) as pool:
                list(pool.map(_sync_path, paths))


class _StoreCommit(Commit):
    """Copies files, because an object store has neither renames nor locks.

    Large files bypass staging: the caller writes them in place under new names, and lists them in
    `keep`. Nothing is deleted before all new files are installed.
    """

    def publish(
        self, markers: Sequence[str], replace: Collection[str], keep: Collection[str] = ()
    ) -> None:
        staging = resolve_location(self.staging_directory)
        order = _sort_for_install(list_relative_paths(staging), markers)
        entries, retained = {*map(get_top_name, order), *replace}, {*order, *keep}
        existing = {n for n in list_relative_paths(self.directory) if get_top_name(n) in entries}
        for name in sorted(existing.intersection(order)):
            copy_file(self.directory / name, self.work_directory / _BACKUP / name)
        _write_undo_journal(self.work_directory, order, existing)
        for name in order:
            copy_file(staging / name, self.directory / name)
        emptied = entries.difference(map(get_top_name, retained))
        obsolete = sorted((existing - retained) | emptied, reverse=True)
        _write_journal(self.work_directory, obsolete=obsolete)

    def recover(self) -> None:
        if not self.work_directory.is_directory():
            return
        journal = _read_journal(self.work_directory)
        for name in reversed(journal.get("order", ())):
            _delete_partial_files((self.directory / name).parent, name.rpartition("/")[2][:50])
            if name in journal["added"]:
                (self.directory / name).delete()
            else:
                copy_file(self.work_directory / _BACKUP / name, self.directory / name)
        for name in journal.get("obsolete", ()):
            (self.directory / name).delete()
        for name in (_JOURNAL, _BACKUP):
            (self.work_directory / name).delete()
        _delete_partial_files(self.work_directory)
        if not list_relative_paths(self.work_directory):
            self.work_directory.delete()


def _sort_for_install(names: Iterable[str], markers: Sequence[str]) -> list[str]:
    ranks = {marker: rank for rank, marker in enumerate(markers)}
    return sorted(names, key=lambda name: (ranks.get(name.rpartition("/")[2], -1), name))


def _write_undo_journal(work: Location, order: Sequence[str], existing: Collection[str]) -> None:
    _write_journal(work, order=order, added=[name for name in order if name not in existing])


def _write_journal(work: Location, **names: Sequence[str]) -> None:
    content = {"format_version": _JOURNAL_VERSION, "names": names}
    (work / _JOURNAL).write_bytes(json.dumps(content).encode())


def _read_journal(work: Location) -> dict[str, list[str]]:
    """Return the journal's lists of relative paths, or an empty dict if there is no journal."""
    path = work / _JOURNAL
    # A power failure can leave an unsynced journal empty. Nothing has been renamed by then.
    if not path.get_info().size:
        return {}
    try:
        content = json.loads(path.read_bytes())
        journal: dict[str, list[str]] = content["names"]
        parts = {part for names in journal.values() for name in names for part in name.split("/")}
        if content["format_version"] == _JOURNAL_VERSION and parts.isdisjoint(("", ".", "..")):
            return journal
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"the commit journal {path} is corrupt: {error!r}") from error
    raise DataError(f"the commit journal {path} has an unsupported format_version or path")


def _delete_partial_files(directory: Location, prefix: str = "") -> None:
    """Delete the temporary files of a killed `Location.create` whose name starts with `prefix`."""
    for info in directory.list_children():
        if info.base_name.startswith(f".{prefix}") and info.base_name.endswith(".tmp"):
            directory.with_path(info.path).delete()


@contextlib.contextmanager
def _lock_directory(root: Path, work_name: str) -> Iterator[list[Path]]:
    """Hold the lock, and yield the directories that were created. Empty ones are removed after."""
    import filelock

    work = root / work_name
    created = [path for path in (root, *root.parents) if not path.exists()]
    lock = filelock.FileLock(work / _LOCK, blocking=False, thread_local=False)
    for remaining_attempts in reversed(range(4)):
        try:
            work.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            break
        except filelock.Timeout:
            raise ConfigError(f"another run is writing to {root}; wait for it to end") from None
        except (FileExistsError, FileNotFoundError):  # A closing commit has removed `work`.
            if not remaining_attempts:
                raise
    try:
        yield created
    finally:
        with contextlib.suppress(OSError):
            (work / _LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for path in (work, *created):
                path.rmdir()


def _sync_path(path: Path) -> None:
    """Flush a file or directory to disk. Windows and some filesystems cannot flush a directory."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (error.errno in (errno.EACCES, errno.EINVAL, errno.ENOTSUP) and path.is_dir()):
            error.filename = str(path)
            raise


def _exchange_paths(first: Path, second: Path) -> None:
    """Atomically swap two paths, or raise `OSError` if the platform or filesystem cannot."""
    libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None
    if libc is None or not hasattr(libc, "renameat2"):
        raise OSError(errno.ENOSYS, "renameat2 is not available")
    if libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(first))
