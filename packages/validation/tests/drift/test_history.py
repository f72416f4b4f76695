import pytest

from spanwise import validation

ROW_COUNT = 3000


@pytest.mark.parametrize(
    ("distances", "verdict"), [([0.1, 0.2, 0.3], "passed"), ([0.01, 0.9, 0.9], "warnings")]
)
def test_tolerated_distance_ignores_one_anomalous_span(rng, compute_statistics, distances, verdict):
    before, after = (
        compute_statistics({"x": rng.normal(mean, size=ROW_COUNT)}) for mean in (0, 0.5)
    )
    history = [{"feature": "x", "distance": distance} for distance in distances]
    assert validation.validate(after, None, before, previous_drift=history).verdict == verdict
