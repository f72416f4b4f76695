"""The spanwise command: raw data to a checked dataset, composed by Hydra."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanwise.pipeline._api import Result, get_python_object, prepare, profile, validate
    from spanwise.pipeline._cli.main import main
    from spanwise.pipeline._input.files import Input
    from spanwise.pipeline._pipeline import Pipeline
    from spanwise.pipeline._run import Run, Step

__all__ = [
    "Input",
    "Pipeline",
    "Result",
    "Run",
    "Step",
    "get_python_object",
    "main",
    "prepare",
    "profile",
    "validate",
]

_MODULES = {
    **dict.fromkeys(["Result", "get_python_object", "prepare", "profile", "validate"], "_api"),
    "Input": "_input.files",
    "Pipeline": "_pipeline",
    "Run": "_run",
    "Step": "_run",
    "main": "_cli.main",
}


def __getattr__(name: str) -> Any:
    # Imports are lazy, so that `__main__` can disable garbage collection before they run.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
