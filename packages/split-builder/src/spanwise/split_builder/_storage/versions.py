"""The versions of a dataset that is part of a pipeline's output, as its `run.json` lists them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from spanwise.core import DataError, Location, StorageError

VERSIONS_DIRECTORY = "versions"
"""The directory of an output that holds its retained versions, each under its id."""
_RUN_FILE = "run.json"


@dataclass(frozen=True)
class OutputIndex:
    """The version id of the output in `directory`, and its files' checksums by relative path."""

    directory: Location
    version: str | None = None
    checksums: Mapping[str, str] = field(default_factory=dict)

    def find_files(self, checksum: str) -> list[Location]:
        return [
            self.directory / name for name, value in self.checksums.items() if value == checksum
        ]

    def list_retained_versions(self) -> list[str]:
        paths = (name.split("/") for name in self.checksums)
        return list(
            dict.fromkeys(path[1] for path in paths if path[0] == VERSIONS_DIRECTORY and path[1:])
        )


def read_output_index(directory: Location) -> OutputIndex:
    """Return an empty index if `directory` is not an output, or may not be read."""
    try:
        manifest = json.loads((directory / _RUN_FILE).read_bytes())
        files = manifest["files"].items()
        checksums = {
            name: entry["checksum"] for name, entry in files if ".." not in name.split("/")
        }
        return OutputIndex(directory, manifest.get("version"), checksums)
    except DataError, StorageError, OSError, ValueError, LookupError, TypeError, AttributeError:
        return OutputIndex(directory)


def get_output_directory(dataset_directory: Location) -> Location:
    """Return the output that a current or retained dataset would belong to."""
    container = dataset_directory.parent.parent
    return container.parent if container.name == VERSIONS_DIRECTORY else dataset_directory.parent
