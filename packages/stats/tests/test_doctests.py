"""The examples in docstrings."""

import doctest
import importlib
import pkgutil

import spanwise.stats


def test_docstring_examples_pass():
    modules = pkgutil.walk_packages(spanwise.stats.__path__, "spanwise.stats.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) >= 7
    assert not any(result.failed for result in results)
