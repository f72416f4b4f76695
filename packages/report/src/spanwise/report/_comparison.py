"""The page's feature list: each feature's metrics and charts in every dataset."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from tensorflow_metadata.proto.v0.statistics_pb2 import (
    DatasetFeatureStatistics,
    DatasetFeatureStatisticsList,
    FeatureNameStatistics,
)

from spanwise.core.arrow.leaves import Path
from spanwise.report import _feature_metrics as metrics
from spanwise.report._charts import Distribution, build_chart
from spanwise.report._text import printable
from spanwise.stats import FeatureView, get_slice_stats

_MAX_CHARTED_FEATURES = 5000
_MIN_SLICES, _MAX_SLICES = 6, 100
_MAX_SLICED_FEATURES = 10_000  # Slices times features. It bounds the page size of wide datasets.


class View(TypedDict):
    """The JSON of one option of the Show control. `members` index `Comparison.datasets`."""

    label: str
    members: list[int]


@dataclass(frozen=True)
class Dataset:
    """The part of one dataset's statistics that the page displays."""

    name: str
    row_count: int
    missing_fractions: dict[Path, float]
    charted_protos: dict[Path, FeatureNameStatistics]


class Comparison:
    """The statistics of all rows (dataset 0), with those of the baseline, splits and slices."""

    def __init__(
        self,
        statistics: DatasetFeatureStatisticsList,
        baseline: DatasetFeatureStatisticsList | None,
        splits: Mapping[str, DatasetFeatureStatisticsList],
        validation: Mapping[str, Any],
    ) -> None:
        overall = get_slice_stats(statistics)
        baselines = [] if baseline is None else [get_slice_stats(baseline)]
        self._distances = _find_max_distances(validation.get("drift", ()))
        # Features that only the baseline has are included, so that their absence is visible.
        self._features: dict[Path, FeatureView] = {}
        for dataset in (overall, *baselines):
            for feature in map(FeatureView, dataset.features):
                self._features.setdefault(feature.path, feature)
        findings = validation.get("findings", ())
        self._charted_paths = _select_charted_paths(self._features.values(), findings)

        self.datasets: list[Dataset] = []
        name = "This data" if baselines else "All rows"
        self.views = {"all": View(label=name, members=[self._add_dataset(name, overall)])}
        for dataset in baselines:
            indices = [self._add_dataset("Baseline", dataset), 0]
            self.views["baseline"] = View(label="Against the baseline", members=indices)
        if splits:
            # Access one split at a time, since the mapping may load them lazily.
            indices = [self._add_dataset(n, get_slice_stats(splits[n]), copy=True) for n in splits]
            self.views["splits"] = View(label="Splits", members=indices)
        if slices := [dataset for dataset in statistics.datasets if dataset.name != overall.name]:
            slice_limit = _MAX_SLICED_FEATURES // max(len(overall.features), 1)
            slices.sort(key=lambda dataset: -dataset.num_examples)
            selected = slices[: min(_MAX_SLICES, max(_MIN_SLICES, slice_limit))]
            label = "Slices"
            if len(selected) < len(slices):
                label = f"The largest {len(selected)} of {len(slices):,} slices"
            indices = [self._add_dataset(dataset.name, dataset) for dataset in selected]
            self.views["slices"] = View(label=label, members=indices)

    @property
    def overall_features(self) -> list[FeatureView]:
        return [self._features[path] for path in self.datasets[0].missing_fractions]

    def _add_dataset(self, name: str, proto: DatasetFeatureStatistics, copy: bool = False) -> int:
        """Return the new index. With `copy`, keep no reference into a large `proto`."""
        copies = DatasetFeatureStatistics().features
        must_copy = copy and len(proto.features) > _MAX_CHARTED_FEATURES
        dataset = Dataset(name, proto.num_examples, {}, {})
        for feature in map(FeatureView, proto.features):
            path = self._features.setdefault(feature.path, feature).path
            if len(self._charted_paths) < _MAX_CHARTED_FEATURES:
                self._charted_paths.add(path)
            dataset.missing_fractions[path] = metrics.compute_missing_fraction(feature)
            if path in self._charted_paths:
                if must_copy:
                    copies.append(feature.proto)
                dataset.charted_protos[path] = copies[-1] if must_copy else feature.proto
        self.datasets.append(dataset)
        return len(self.datasets) - 1

    def serialize_features(self) -> Iterator[dict[str, object]]:
        """Yield the JSON of each feature lazily, to bound memory."""
        for path, stored_view in self._features.items():
            feature = FeatureView(stored_view.proto)  # A temporary view, since views cache values.
            is_present = path in self.datasets[0].missing_fractions
            remarks = list(map(": ".join, metrics.format_excluded_counts(feature).items()))
            entry = {
                "name": printable(feature.name),
                "type": metrics.format_type(feature),
                "kind": metrics.classify_feature(feature),
                "remarks": remarks if is_present else ["absent"],
                "distance": self._distances.get(feature.name),
                "missing": [
                    round(d.missing_fractions.get(path, 1), 12) if d.row_count else None
                    for d in self.datasets
                ],
            }
            if path in self._charted_paths:
                yield entry | self._serialize_charted_feature(path)
            else:
                yield entry | {
                    "figures": [metrics.format_metrics(feature) if is_present else None],
                    "charts": {},
                    "uncharted": f"Only {_MAX_CHARTED_FEATURES:,} features are charted",
                }

    def _serialize_charted_feature(self, path: Path) -> dict[str, object]:
        protos = (dataset.charted_protos.get(path) for dataset in self.datasets)
        distributions = [Distribution(FeatureView(proto)) if proto else None for proto in protos]
        charts = {
            key: build_chart([distributions[index] for index in view["members"]])
            for key, view in self.views.items()
        }
        return {
            "figures": [metrics.format_metrics(d.feature) if d else None for d in distributions],
            "charts": {key: chart for key, chart in charts.items() if chart},
        }


def _select_charted_paths(
    features: Iterable[FeatureView], findings: Sequence[Mapping[str, Any]]
) -> set[Path]:
    """Select features with findings first, then those present in the most rows."""
    flagged = {finding.get("feature") for finding in findings}
    ranked = sorted(features, key=lambda f: (f.name not in flagged, -f.common.num_non_missing))
    return {feature.path for feature in ranked[:_MAX_CHARTED_FEATURES]}


def _find_max_distances(drift_results: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return each feature's maximum distance from the baseline over all spans."""
    pairs = sorted(
        (result["distance"], result["feature"])
        for result in drift_results
        if result["status"] in ("stable", "drifted") and result["distance"] is not None
    )
    return {feature: distance for distance, feature in pairs}
