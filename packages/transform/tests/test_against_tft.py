"""Every shared analyzer and mapper matches tf.Transform 1.21's results for `tft_cases.py`."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from spanwise import transform

CASES = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("tft_cases.py"))))
REFERENCE = json.loads(CASES.RESULTS.read_text())
# tf.Transform solves for the tails in float32, and in fewer steps.
LOW_PRECISION_CASES = ("tukey", "gaussian")


@pytest.fixture(scope="module")
def fitted():
    return transform.analyze(CASES.make_preprocessing_fn(transform), CASES.make_rows(), CASES.SPEC)


@pytest.fixture(scope="module")
def table(fitted):
    return fitted.apply(CASES.make_rows())


def to_output_name(name):
    return name.removesuffix("$ragged_values")


def test_every_output_has_a_reference(table):
    assert sorted(table.column_names) == sorted(map(to_output_name, REFERENCE["outputs"]))


@pytest.mark.parametrize("name", REFERENCE["outputs"])
def test_outputs_agree(table, name):
    actual, expected = (
        table[to_output_name(name)][: CASES.ROWS_RECORDED].to_pylist(),
        REFERENCE["outputs"][name],
    )
    assert list(map(np.shape, actual)) == list(map(np.shape, expected))
    actual, expected = (
        [v for row in make_rows for v in np.ravel(row).tolist()] for make_rows in (actual, expected)
    )
    if isinstance(expected[0], str):
        assert [value.decode() for value in actual] == expected
    else:
        tolerance = 2e-3 if name.startswith(LOW_PRECISION_CASES) else 2e-5
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def test_transformed_schemas_agree(fitted):
    actual = {
        feature.name: CASES.summarize_feature(feature)
        for feature in fitted.transformed_schema.feature
    }
    expected = {to_output_name(name): summary for name, summary in REFERENCE["features"].items()}
    assert actual.keys() == expected.keys()
    for name, (feature_type, shape, ids) in expected.items():
        # These cases make a list when a size is unknown, and tf.Transform traces again once it is.
        is_list = name.startswith(("count_per_key", "histogram_categorical"))
        assert actual[name][:2] == [feature_type, None if is_list else shape], name
        assert ids in (None, actual[name][2]), name


def test_saved_transform_matches_reference_files_and_results(fitted, table, tmp_path):
    fitted.save(tmp_path)
    assets = tmp_path / "transform_fn" / "assets"
    assert {n: (assets / n).read_text() for n in ("plain-words", "counted")} == REFERENCE["files"]
    assert (assets / "vocab_compute_and_apply_vocabulary_1_vocabulary").exists()
    assert transform.load(tmp_path).apply(CASES.make_rows()).equals(table)
