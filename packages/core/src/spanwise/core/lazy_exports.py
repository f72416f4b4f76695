"""Exports of a package that are imported on first use, so that a run loads only what it uses."""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

__all__ = ["make_lazy_exports"]


def make_lazy_exports(package_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package whose imports are under `TYPE_CHECKING`.

    The names come from the absolute `from` imports in the top-level `if` of its `__init__.py`, so
    that they are listed once for both type checkers and Python.
    """
    package = sys.modules[package_name]
    statements = ast.parse(Path(str(package.__file__)).read_bytes()).body
    origins = {
        alias.asname or alias.name: (str(statement.module), alias.name)
        for block in statements
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }

    def import_attribute(name: str) -> Any:
        if name not in origins:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        module_name, attribute = origins[name]
        value = getattr(importlib.import_module(module_name), attribute)
        setattr(package, name, value)
        return value

    return import_attribute, lambda: sorted({*vars(package), *origins})
