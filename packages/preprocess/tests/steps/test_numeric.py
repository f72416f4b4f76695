import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import RobustScaler

from spanwise import preprocess
from spanwise.core import ConfigError

VALUES = np.random.default_rng(0).standard_t(3, 202)


def fit_steps(steps, data):
    return preprocess.fit(preprocess.Recipe({"x": steps}), data)


def test_robust_scale_matches_scikit_learn():
    data = {"x": np.append(VALUES, np.nan)}
    expected = RobustScaler().fit_transform(data["x"][:, None])[:, 0]
    actual = fit_steps("robust_scale", data).apply(data)["x"].to_numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("step", ["z_score", "min_max", "robust_scale"])
@pytest.mark.parametrize("values", [[0.1 + 0.2, 0.3], np.float32([1, 1 + 2**-23])])
def test_rounding_error_is_not_amplified(step, values):
    data = {"x": np.tile(values, 10)}
    assert np.ptp(fit_steps(step, data).apply(data)["x"].to_numpy()) < 1e-6


@pytest.mark.parametrize("values", [[1e15, 1e15 + 1], [1e-30, 2e-30]])
def test_real_differences_are_scaled_at_any_magnitude(values):
    data = {"x": values}
    assert fit_steps("z_score", data).apply(data)["x"].to_pylist() == [-1, 1]


@pytest.mark.parametrize(
    "steps",
    [
        ["log", {"clip": {"max": 30}}, "z_score", "fill_missing"],
        ["gaussian"],
        [{"min_max": {"min": -1, "max": 3, "per": "key"}}],
        [{"robust_scale": "key"}, "log"],
    ],
)
def test_invert_restores_raw_values(steps, tmp_path):
    data = {"x": VALUES, "key": ["a", "b"] * 101}
    fit_steps(steps, data).save(tmp_path)
    fitted = preprocess.load(tmp_path)
    restored = fitted.invert("x", fitted.apply(data)["x"], data["key"])
    np.testing.assert_allclose(restored, VALUES, atol=1e-4)


def test_invert_rejects_missing_key_and_unscaled_output():
    data = {"x": [1.0, 2.0], "key": [1, 2]}
    with pytest.raises(ConfigError, match="needs a key"):
        fit_steps({"z_score": "key"}, data).invert("x", [0.0])
    with pytest.raises(ConfigError, match="no scaled output 'x'"):
        fit_steps(["z_score", {"bucketize": 2}], data).invert("x", [0.0])


@pytest.mark.parametrize("time_zone", ["America/New_York", "Australia/Lord_Howe", "+05:45"])
def test_time_parts_match_pandas(time_zone):
    times = pd.date_range("1965-01-01", "2050-01-01", 5000, tz="UTC").append(
        pd.date_range("2024-03-10 06:59:58", periods=4, freq="s", tz="UTC")
    )
    local = times.tz_convert(time_zone)
    expected = {
        "hour": local.hour,
        "day_of_week": local.day_of_week,
        "day_of_month": local.day - 1,
        "month": local.month - 1,
    }
    columns = {
        part: [{"from": "x"}, {"time_part": {"part": part, "time_zone": time_zone}}]
        for part in expected
    }
    table = pa.table({"x": times})
    result = preprocess.fit(preprocess.Recipe(columns), table).apply(table)
    assert result.to_pydict() == {part: values.tolist() for part, values in expected.items()}
