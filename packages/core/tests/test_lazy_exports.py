import importlib
import sys

import pytest

PACKAGE = """
from typing import TYPE_CHECKING
from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from lazy_sample._first import ONE, ONE as ALIAS
    from lazy_sample._second import TWO
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)
"""


def test_export_is_imported_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "lazy_sample").mkdir()
    for name, text in {"__init__": PACKAGE, "_first": "ONE = 1", "_second": "TWO = 2"}.items():
        (tmp_path / "lazy_sample" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("lazy_sample")
    assert {"ONE", "ALIAS", "TWO"} <= set(dir(package))
    assert (package.ONE, package.ALIAS) == (1, 1)
    assert "lazy_sample._second" not in sys.modules
    with pytest.raises(AttributeError, match="THREE"):
        _ = package.THREE
