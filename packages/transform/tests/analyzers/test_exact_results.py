"""Results that differ from tf.Transform's equal independent computations."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, special, stats
from sklearn.metrics import mutual_info_score

from spanwise import transform as tft


def integrate_l_moments(location, scale, h_left, h_right):
    """Return the mean, L-scale, L-skewness and L-kurtosis of a Tukey HH distribution."""

    def compute_integrand(z, h, order):
        weight = special.eval_sh_legendre(order, special.ndtr(z))
        return z * np.exp((h - 1) * z * z / 2) / np.sqrt(2 * np.pi) * weight

    mean, second, third, fourth = (
        integrate.quad(compute_integrand, -np.inf, 0, (h_left, order))[0]
        + integrate.quad(compute_integrand, 0, np.inf, (h_right, order))[0]
        for order in range(4)
    )
    return [location + scale * mean, scale * second, third / second, fourth / second]


@pytest.mark.parametrize("tails", [(0.6, 0.15), (0.2, 0.4)])
def test_tukey_fit_has_the_sample_l_moments(tails):
    normal = np.random.default_rng(0).normal(size=500)
    x = 500 + 100 * normal * np.exp(np.where(normal < 0, *tails) * normal**2 / 2)

    def scale_and_fit(inputs):
        values = inputs["x"]
        fit = tft.tukey_location(values), tft.tukey_scale(values), *tft.tukey_h_params(values)
        rows = tf.tile(tf.stack(fit)[None], [tf.size(values), 1])
        return {"parameters": rows, "gaussian": tft.scale_to_gaussian(values)}

    table = tft.analyze(scale_and_fit, {"x": x}).apply({"x": x})
    location, scale, h_left, h_right = parameters = table["parameters"][0].as_py()
    assert integrate_l_moments(*parameters) == pytest.approx(stats.lmoment(x), rel=1e-6)
    standard = (x - location) / scale
    h = np.where(standard < 0, h_left, h_right)
    expected = np.sign(standard) * np.sqrt(special.lambertw(h * standard**2).real / h)
    assert table["gaussian"].to_numpy() == pytest.approx(expected, abs=1e-9)


def test_token_scores_sum_to_the_mutual_information():
    random = np.random.default_rng(0)
    tokens = random.integers(0, 6, 60)
    # Tokens 0 and 1 determine the label, which is where tf.Transform clips a probability.
    labels = np.where(tokens < 2, tokens, random.integers(0, 3, 60))

    def score_tokens(inputs):
        options = {"store_frequency": True, "min_diff_from_avg": 0, "vocab_filename": "v"}
        tft.vocabulary(inputs["token"], labels=inputs["label"], **options)
        return inputs

    files = tft.analyze(score_tokens, {"token": tokens, "label": labels}).to_files()
    scores = [float(line.split()[0]) for line in files["transform_fn/assets/v"].splitlines()]
    expected = mutual_info_score(tokens, labels) / np.log(2) * len(tokens)
    assert sum(scores) == pytest.approx(expected, rel=1e-12)


def test_buckets_of_rare_keys_are_those_of_each_key_alone(fit_and_apply):
    keys = np.repeat(np.arange(8), np.arange(1, 9))
    x = np.random.default_rng(0).integers(0, 20, len(keys))
    outputs = fit_and_apply(
        lambda inputs: {"bucket": tft.bucketize_per_key(inputs["x"], inputs["key"], 4)},
        {"x": x, "key": keys},
    )
    for key in range(8):
        values = x[keys == key]
        boundaries = np.sort(values)[np.arange(1, 4) * len(values) // 4]
        expected = np.searchsorted(boundaries, values, side="right")
        assert np.array(outputs["bucket"])[keys == key].tolist() == expected.tolist()


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_value_with_non_finite_weight_is_ignored(fit_and_apply, weight):
    def apply_weights(inputs):
        x, weights = inputs["x"], inputs["weight"]
        matrix = tf.stack([x, -x], 1)
        return {
            "global": tft.bucketize(x, 2, weights=weights),
            "elementwise": tft.bucketize(matrix, 2, weights=weights, elementwise=True)[:, 0],
            "per_key": tft.bucketize_per_key(x, inputs["key"], 2, weights=weights),
            "id": tft.compute_and_apply_vocabulary(tf.as_string(x), weights=weights),
        }

    outputs = fit_and_apply(
        apply_weights, {"x": [1, 2, 3, 4, 0], "key": ["a"] * 5, "weight": [1, 1, 1, 1, weight]}
    )
    assert outputs.pop("id") == [3, 2, 1, 0, -1]
    assert list(outputs.values()) == [[0, 0, 1, 1, 0]] * 3


def test_elementwise_statistics_of_unobserved_sparse_index_are_nan(fit_and_apply):
    def reduce_elementwise(inputs):
        analyzers = tft.min, tft.max, tft.mean, tft.var, tft.sum
        statistics = tf.stack([analyzer(inputs["x"], False) for analyzer in analyzers], 1)
        return {"statistics": tf.tile(statistics[None], [tf.shape(inputs["x"])[0], 1, 1])}

    spec = {"x": tf.io.SparseFeature("index", "value", tf.float32, 2)}
    outputs = fit_and_apply(reduce_elementwise, {"index": [[0], [0]], "value": [[1], [3]]}, spec)
    np.testing.assert_equal(outputs["statistics"][0], [[1, 3, 2, 1, 4], [np.nan] * 4 + [0]])
