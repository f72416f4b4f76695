"""Runners that execute each `map` as at most one Apache Beam job."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from spanwise.core._errors import import_extra

if TYPE_CHECKING:
    from spanwise.core.beam._dask import DaskRunner
    from spanwise.core.beam._options import BeamOptions
    from spanwise.core.beam._runner import BeamRunner

__all__ = ["BeamOptions", "BeamRunner", "DaskRunner"]

# On import, Beam warns on the root logger about its BigQuery client, which no runner uses.
logging.root.addFilter(lambda record: not str(record.msg).startswith("apitools not found"))


def __getattr__(name: str) -> Any:
    # Lazy, so that the error for a missing dependency names the right extra.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    extra, module = ("dask", "_dask") if name == "DaskRunner" else ("beam", "_runner")
    import_extra("apache_beam", extra=extra, feature=f"Running on {extra.title()}")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
