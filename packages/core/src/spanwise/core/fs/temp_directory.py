"""Temporary directories that are deleted after use, or by the next run if this one is killed."""

import contextlib
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from spanwise.core._errors import ConfigError
from spanwise.core._progress import report_notice
from spanwise.core.fs.location import Location, PathLike, resolve_location

_PREFIX = "spanwise-scratch-"
_NAME_DIGITS = 12


@contextlib.contextmanager
def create_temp_directory(parent: PathLike | None) -> Iterator[Location]:
    """Create a directory under `parent`, or else under the system's temporary directory."""
    root = resolve_location(parent or tempfile.gettempdir())
    if root.is_local:
        with _create_local_directory(Path(root.path)) as path:
            yield resolve_location(path)
        return
    directory = root / f"{_PREFIX}{uuid.uuid4().hex}"
    try:
        yield directory
    finally:
        try:
            directory.delete()
        except OSError as error:  # It may hold rows of the data, and no later run removes it.
            report_notice(f"The scratch directory {directory} was not deleted: {error}")


@contextlib.contextmanager
def _create_local_directory(parent: Path) -> Iterator[Path]:
    """The lock file outlives the directory. An unlocked one marks a killed run's directory."""
    from filelock import FileLock

    # A lock on a shared disk may not apply to other hosts, so each cleans up only its own.
    prefix = f"{_PREFIX}{socket.gethostname()}-"
    lock = parent / f"{prefix}{uuid.uuid4().hex[:_NAME_DIGITS]}.lock"
    directory = lock.with_suffix("")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, thread_local=False))
            stack.callback(_delete_directory, lock)
            directory.mkdir(mode=0o700)
        except OSError as error:
            message = f"cannot create a scratch directory in {parent}: {error.strerror}"
            raise ConfigError(message) from error
        for other_lock in parent.glob(f"{prefix}{'?' * _NAME_DIGITS}.lock"):
            with contextlib.suppress(OSError):
                if (
                    other_lock.lstat().st_uid == directory.stat().st_uid
                    and not other_lock.is_symlink()
                ):
                    with FileLock(other_lock, timeout=0):
                        _delete_directory(other_lock)
        yield directory


def _delete_directory(lock: Path) -> None:
    """Delete the directory of `lock`. On failure, keep `lock` so that a later run retries."""
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    if not lock.with_suffix("").exists():
        with contextlib.suppress(OSError):
            lock.unlink()
