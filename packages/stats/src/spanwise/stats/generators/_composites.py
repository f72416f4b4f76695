"""Consistency of the component features of a schema's sparse and weighted features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import Schema, StructDomain
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.nested import is_list
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.stats._features.arrays import decompose_lists, get_entries
from spanwise.stats._segments import Array, get_sizes
from spanwise.stats.generators import _base as base

_MISSING = -1


@dataclass(frozen=True)
class _CompositeGenerator(base.MetricGenerator):
    parts: dict[Path, tuple[Path, ...]]
    """For each composite feature, the path of its values and then those of its other parts."""

    @classmethod
    def _from_parts(
        cls, parts: dict[Path, tuple[Path, ...]], columns: Sequence[str] | None
    ) -> Self:
        def is_allowed(paths: tuple[Path, ...]) -> bool:
            return all(path and (columns is None or path[0] in columns) for path in paths)

        return cls({name: paths for name, paths in parts.items() if is_allowed(paths)})

    @property
    def columns(self) -> Sequence[str]:
        return list(dict.fromkeys(path[0] for paths in self.parts.values() for path in paths))

    def compute_metrics(self, batch: pa.RecordBatch) -> Iterator[tuple[Path, str, Array]]:
        for name, paths in self.parts.items():
            entries = [get_entries(batch, path).values for path in paths]
            # Parts in different structs may have different numbers of entries.
            lengths = np.full((len(entries), max(map(len, entries))), _MISSING)
            for row, part in zip(lengths, entries, strict=True):
                row[: len(part)] = np.where(part.is_valid(), _get_lengths(part), _MISSING)
            # Where every part is missing, the composite is absent rather than inconsistent.
            lengths = lengths[:, (lengths != _MISSING).any(0)]
            for index, row in enumerate(lengths):
                yield name, f"missing {index}", row == _MISSING
                yield name, f"excess {index}", row.clip(0) - lengths[0].clip(0)


class SparseFeatures(_CompositeGenerator):
    """Counts missing indices and values of sparse features, and how their lengths differ."""

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[str] | None = None) -> Self:
        """Return a generator for the sparse features of `schema` whose parts are in `columns`."""
        parents: list[tuple[Path, Schema | StructDomain]] = [((), schema)]
        parents += [(path, feature.struct_domain) for path, feature in iter_features(schema)]
        parts = {
            (*prefix, sparse.name): tuple(
                (*prefix, part.name) for part in [sparse.value_feature, *sparse.index_feature]
            )
            for prefix, parent in parents
            for sparse in parent.sparse_feature
        }
        return cls._from_parts(parts, columns)

    def add_stats(self, feature: FeatureNameStatistics, metrics: dict[str, base.Metric]) -> None:
        indices = list(enumerate(self.parts[tuple(feature.path.step)]))[1:]
        feature.custom_stats.add(name="missing_value", num=metrics["missing 0"].sum)
        for name, metric, field in [
            ("missing_index", "missing", "sum"),
            ("max_length_diff", "excess", "max"),
            ("min_length_diff", "excess", "min"),
        ]:
            counts = {
                path[-1]: _get_or_zero(metrics[f"{metric} {i}"], field) for i, path in indices
            }
            feature.custom_stats.add(name=name, rank_histogram=base.make_rank_histogram(counts))


class WeightedFeatures(_CompositeGenerator):
    """Counts missing weights and values of weighted features, and how their lengths differ."""

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[str] | None = None) -> Self:
        """Return a generator for the weighted features of `schema` whose parts are in `columns`."""
        parts: dict[Path, tuple[Path, ...]] = {
            (weighted.name,): (tuple(weighted.feature.step), tuple(weighted.weight_feature.step))
            for weighted in schema.weighted_feature
        }
        return cls._from_parts(parts, columns)

    def add_stats(self, feature: FeatureNameStatistics, metrics: dict[str, base.Metric]) -> None:
        feature.custom_stats.add(name="missing_weight", num=metrics["missing 1"].sum)
        feature.custom_stats.add(name="missing_value", num=metrics["missing 0"].sum)
        for field in ("min", "max"):
            difference = _get_or_zero(metrics["excess 1"], field)
            feature.custom_stats.add(name=f"{field}_weight_length_diff", num=difference)


def _get_lengths(entries: pa.Array) -> Array | int:
    return get_sizes(decompose_lists(entries).offsets) if is_list(entries.type) else 1


def _get_or_zero(metric: base.Metric, field: str) -> float:
    return getattr(metric, field) if metric.count else 0.0
