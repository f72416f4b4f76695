"""The exception hierarchy. Each message states the location, the problem and the fix."""

import importlib
from types import ModuleType


class SpanwiseError(Exception):
    """A failure that the message explains in full, so that no traceback is needed."""


class ConfigError(SpanwiseError, ValueError):
    """An option or argument is invalid."""


class DataError(SpanwiseError, ValueError):
    """The data is missing, corrupt or incompatible with the request."""


class StorageError(SpanwiseError, OSError):
    """A storage request failed. The data may be intact, so Beam retries the task."""


class MissingExtraError(SpanwiseError, ImportError):
    """A feature needs an optional dependency that is not installed."""


def import_extra(module: str, *, extra: str, feature: str) -> ModuleType:
    """Import `module`, or raise a `MissingExtraError` saying that `feature` requires `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the '{extra}' extra ({error.name} is not installed); "
            f"in a Spanwise checkout, run: pip install '.[{extra}]'"
        ) from error
