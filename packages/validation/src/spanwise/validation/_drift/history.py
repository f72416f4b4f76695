"""The normal variation between spans, estimated from previous validations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from spanwise.validation._result import FeatureDrift

_MIN_SPANS_FOR_MISSING_RATE = 5
_MISSING_RATE_MARGIN = 2.0  # A multiple of the range between the 20th and 80th percentiles.
_DISTANCE_MULTIPLIER = 3
_MAX_TOLERATED_DISTANCE = 0.5  # A change to half of the values is always reported.
# By the number of previous spans. One row count gives no estimate of the variance.
_ROW_COUNT_RATIOS = {0: 100.0, 1: 100.0, 2: 3.0}
_DEFAULT_ROW_COUNT_RATIO = 2.0


class History:
    """Uses quantiles instead of extremes, so that one anomalous span does not mask the next."""

    def __init__(
        self, row_counts: Sequence[int], drift: Iterable[FeatureDrift | Mapping[str, Any]]
    ) -> None:
        self.row_counts = list(row_counts)
        self.row_count_ratio = _ROW_COUNT_RATIOS.get(len(self.row_counts), _DEFAULT_ROW_COUNT_RATIO)
        self._distances: dict[str, list[float]] = defaultdict(list)
        self._missing_rates: dict[str, list[float]] = defaultdict(list)
        for entry in drift:
            record = entry if isinstance(entry, Mapping) else entry.to_json()
            for key, series in (("distance", self._distances), ("missing", self._missing_rates)):
                if record.get(key) is not None and record.get("status") != "moves_forward":
                    series[record["feature"]].append(record[key])

    def get_tolerated_distance(self, feature: str) -> float:
        distances = sorted(self._distances.get(feature, ()))
        # One anomalous span causes two large distances, so the two largest are excluded.
        if len(distances) <= 2:
            return 0.0
        typical = min(float(np.median(distances)), distances[-3])
        return min(_DISTANCE_MULTIPLIER * typical, _MAX_TOLERATED_DISTANCE)

    def was_all_missing(self, feature: str) -> bool:
        """Return whether no row of the latest span had `feature`."""
        return self._missing_rates.get(feature, [])[-1:] == [1]

    def is_typical_missing_rate(self, feature: str, rate: float) -> bool:
        rates = self._missing_rates.get(feature, ())
        if len(rates) < _MIN_SPANS_FOR_MISSING_RATE:
            return False
        low, high = np.quantile(rates, [0.2, 0.8], method="nearest")
        margin = _MISSING_RATE_MARGIN * (high - low)
        return bool(low - margin <= rate <= high + margin)
