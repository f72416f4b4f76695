"""Cache keys for accumulators and for the installed code. A key of None disables caching."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from spanwise.core._accumulator import Accumulator
from spanwise.core._serialization import fingerprint

__all__ = ["CODE_DIGEST", "PACKAGE_DIGESTS", "accumulator_key"]

_EXCLUDED_PACKAGES = {"analyzer_cache", "report"}  # They cannot affect a state.


def _digest_packages() -> dict[str, str]:
    namespace = importlib.util.find_spec("spanwise")
    roots = namespace.submodule_search_locations if namespace else None
    digests: dict[str, str] = {}
    for root in roots or ():
        for package in (marker.parent for marker in Path(root).glob("*/__init__.py")):
            if package.name not in digests and package.name not in _EXCLUDED_PACKAGES:
                digests[package.name] = _digest_modules(str(package))
    return dict(sorted(digests.items()))


def _digest_modules(package_directory: str) -> str:
    """Every process runs this on import, and `Path.rglob` takes three times as long."""
    digest = xxhash.xxh3_128()
    for directory, subdirectories, names in os.walk(package_directory):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(directory, name), "rb", buffering=0) as module:
                digest.update(module.read())
    return digest.hexdigest()


# Computed on import: a process that outlives an upgrade still runs the old code.
PACKAGE_DIGESTS = _digest_packages()
"""A digest of the source of each installed Spanwise package that can affect a state."""

CODE_DIGEST = fingerprint(PACKAGE_DIGESTS, pa.__version__, np.__version__)
"""Part of every key, so that an upgrade is a miss and never a wrong hit."""


def accumulator_key(accumulator: Accumulator[Any, Any]) -> str | None:
    """Fingerprint the accumulator's class, parameters and columns; None if it is not cacheable.

    A class from outside Spanwise must define `fingerprint` itself, because an inherited one does
    not cover the subclass's changes. An accumulator that wraps others includes their keys. The
    columns are omitted if the accumulator sets `fingerprint_includes_columns`.
    """
    cls = type(accumulator)
    if not cls.__module__.startswith("spanwise.") and "fingerprint" not in vars(cls):
        return None
    parameters, columns = accumulator.fingerprint(), accumulator.columns
    if parameters is None:
        return None
    column_names = (
        None if columns is None or accumulator.fingerprint_includes_columns else list(columns)
    )
    return fingerprint(cls.__module__, cls.__qualname__, parameters, column_names)
