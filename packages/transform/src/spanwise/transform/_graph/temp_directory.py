"""Local directories for TensorFlow, which accesses models and vocabularies only by path."""

import functools
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path


class TempDirectory:
    """A private directory that is created on first use and deleted with this object."""

    @functools.cached_property
    def path(self) -> Path:
        directory = tempfile.mkdtemp(prefix="spanwise-transform-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)


def read_directory(directory: Path) -> dict[str, bytes]:
    """Return the content of every file below `directory`, by relative path."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_temp_directory(files: Mapping[str, bytes]) -> TempDirectory:
    directory = TempDirectory()
    for name, content in files.items():
        (directory.path / name).parent.mkdir(parents=True, exist_ok=True)
        (directory.path / name).write_bytes(content)
    return directory
