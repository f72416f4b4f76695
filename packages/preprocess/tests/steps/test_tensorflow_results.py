"""Recipes give the names, types and values that were recorded from `spanwise.transform` 0.1.0."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from spanwise import preprocess

RECORDED = json.loads(Path(__file__).with_name("tensorflow_results.json").read_text("utf-8"))


def test_outputs_match_recorded_results():
    fitted = preprocess.fit(preprocess.Recipe(RECORDED["columns"]), pa.table(RECORDED["train"]))
    result = fitted.apply(pa.table(RECORDED["test"]))
    assert [(f.name, str(f.type)) for f in result.schema] == list(RECORDED["types"].items())
    for name, expected in RECORDED["expected"].items():
        is_float = pa.types.is_floating(result[name].type)
        assert result[name].to_pylist() == (pytest.approx(expected) if is_float else expected), name
