"""An in-memory DuckDB database that has no access to files, the network or Python objects."""

import functools
import os
from types import ModuleType
from typing import Any

from spanwise.core import import_extra

_CONFIG = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,  # The runner parallelizes over partitions.
}


def import_duckdb() -> ModuleType:
    return import_extra("duckdb", extra="sql", feature="source.derive or source.filter")


def open_cursor() -> Any:
    """Return a new connection, for one thread, to this process's database."""
    return _connect(os.getpid()).cursor()


@functools.cache
def _connect(process_id: int) -> Any:
    """`process_id` keys the cache, since a forked worker must not use its parent's database."""
    database = import_duckdb().connect(config=_CONFIG)
    # The defaults of the first two depend on the machine.
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; "
        "SET lock_configuration = true"
    )
    return database
