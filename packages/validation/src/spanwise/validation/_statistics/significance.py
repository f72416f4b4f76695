"""Two-sample tests that require both a minimum effect size and statistical significance."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from spanwise.validation._statistics.dataset_view import Floats

type SampleSizes = tuple[float, float]
"""The numbers of independent observations in the baseline and in the current data."""

MIN_SAMPLE_SIZE = 30
"""Below this size, the absence of a significant difference is inconclusive."""

# Cohen's h per unit of threshold. At 0.1, a rate must go from 0 to 1.6%, or from 1% to 5%.
_COHEN_H_SCALE = 2.5
_MIN_EXPECTED_COUNT = 5


@dataclass(frozen=True)
class DriftCriteria:
    """The conditions under which a difference is reported as drift."""

    threshold: float
    """The minimum effect size, as a distance from 0 to 1."""
    alpha: float
    """The false positive rate of one test."""
    tolerated_distance: float = 0.0
    """The distance that the feature's history shows to be normal between two spans."""

    @property
    def min_distance(self) -> float:
        return max(self.threshold, self.tolerated_distance)

    def is_rate_drift(self, old: float, new: float, sizes: SampleSizes) -> bool:
        """Test two rates. Near 0 and 1, a smaller absolute change suffices."""
        cohen_h = 2 * abs(math.asin(math.sqrt(new)) - math.asin(math.sqrt(old)))
        is_large = cohen_h >= _COHEN_H_SCALE * self.threshold or abs(new - old) >= self.threshold
        return is_large and compute_rate_p_value(old, new, sizes) < self.alpha

    def is_ks_drift(self, distance: float, sizes: SampleSizes) -> bool:
        """Test a Kolmogorov-Smirnov distance with the Dvoretzky-Kiefer-Wolfowitz bound."""
        scale = math.sqrt(1 / sizes[0] + 1 / sizes[1])
        is_significant = distance > scale * math.sqrt(math.log(2 / self.alpha) / 2)
        # Subtract one standard error, so that a borderline effect is not reported.
        return is_significant and distance - scale / 2 >= self.min_distance

    def compare_categories(
        self, old: Floats, new: Floats, sizes: SampleSizes
    ) -> tuple[float, bool]:
        """Return the bias-corrected total variation distance, and whether it is drift.

        `old` and `new` are category fractions. Rare and unlisted categories form one extra bin.
        """
        pooled = (old * sizes[0] + new * sizes[1]) / sum(sizes)
        is_frequent = pooled * min(sizes) >= _MIN_EXPECTED_COUNT
        old, new, pooled = (
            np.append(fractions[is_frequent], max(1 - fractions[is_frequent].sum(), 0))
            for fractions in (old, new, pooled)
        )
        scale = 1 / sizes[0] + 1 / sizes[1]
        bias = np.sqrt(2 / math.pi * np.clip(pooled * (1 - pooled), 0, None) * scale).sum() / 2
        distance = max(float(np.abs(new - old).sum() / 2 - bias), 0.0)
        if distance < self.min_distance:
            return distance, False
        expected = np.maximum(pooled, _MIN_EXPECTED_COUNT / min(sizes))
        chi_square = np.sum((new - old) ** 2 / expected) / scale
        return distance, bool(chi_square > _get_chi_square_quantile(len(pooled) - 1, self.alpha))


def compute_rate_p_value(old: float, new: float, sizes: SampleSizes) -> float:
    """Return the Chernoff bound on the p-value that two rates come from one population."""
    if not all(sizes):
        return 1.0
    pooled = (old * sizes[0] + new * sizes[1]) / sum(sizes)
    if not 0 < pooled < 1:
        return 1.0
    old_divergence, new_divergence = (_compute_kl_divergence(rate, pooled) for rate in (old, new))
    return 2 * math.exp(-(sizes[0] * old_divergence + sizes[1] * new_divergence))


def _compute_kl_divergence(rate: float, expected: float) -> float:
    pairs = ((rate, expected), (1 - rate, 1 - expected))
    return sum(p * math.log(p / q) for p, q in pairs if p > 0)


def _get_chi_square_quantile(degrees_of_freedom: int, alpha: float) -> float:
    """Return the upper `alpha` quantile by the Wilson-Hilferty approximation."""
    variance, z_score = 2 / (9 * degrees_of_freedom), NormalDist().inv_cdf(alpha)
    return degrees_of_freedom * (1 - variance - z_score * math.sqrt(variance)) ** 3
