"""Merging of statistics that describe different features or slices of the same rows."""

from collections.abc import Iterable

from tensorflow_metadata.proto.v0 import statistics_pb2 as proto

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path
from spanwise.stats._features.paths import format_path
from spanwise.stats._proto.views import get_feature_path

_DIFFERENT_ROWS = "they describe different rows, and only states can be merged across rows"


def merge_statistics(
    shards: Iterable[proto.DatasetFeatureStatisticsList],
) -> proto.DatasetFeatureStatisticsList:
    """Merge statistics of the same rows that are sharded by feature or by slice.

    Raises:
        DataError: If two `shards` differ in a slice's row count, or both describe a feature.
    """
    merged = proto.DatasetFeatureStatisticsList()
    datasets: dict[str, proto.DatasetFeatureStatistics] = {}
    features: dict[str, dict[Path, proto.FeatureNameStatistics]] = {}
    for shard in shards:
        check_message_type(shard, proto.DatasetFeatureStatisticsList, "a shard")
        for part in shard.datasets:
            if part.name not in datasets:
                datasets[part.name], features[part.name] = merged.datasets.add(name=part.name), {}
            _merge_dataset(datasets[part.name], features[part.name], part)
    return merged


def add_generator_result(dataset: proto.DatasetFeatureStatistics, result: object) -> None:
    """Merge the `result` of a generator into the `dataset` of the same rows."""
    check_message_type(result, proto.DatasetFeatureStatistics, "a generator's result")
    _merge_dataset(dataset, {get_feature_path(f): f for f in dataset.features}, result)


def check_message_type(value: object, message_class: type, name: str) -> None:
    if not isinstance(value, message_class):
        raise TypeError(f"{name} must be a {message_class.__name__}, not a {type(value).__name__}")


def _merge_dataset(
    target: proto.DatasetFeatureStatistics,
    target_features: dict[Path, proto.FeatureNameStatistics],
    source: proto.DatasetFeatureStatistics,
) -> None:
    if target.num_examples and source.num_examples not in (0, target.num_examples):
        raise DataError(
            f"cannot merge statistics of {target.num_examples} rows with statistics of "
            f"{source.num_examples} rows: {_DIFFERENT_ROWS}"
        )
    target.num_examples = target.num_examples or source.num_examples
    target.weighted_num_examples = target.weighted_num_examples or source.weighted_num_examples
    target.cross_features.extend(source.cross_features)
    for feature in source.features:
        path = get_feature_path(feature)
        if path not in target_features:
            target_features[path] = target.features.add()
        elif _has_common_stats(target_features[path]) and _has_common_stats(feature):
            raise DataError(f"two shards both have {format_path(path)!r}: {_DIFFERENT_ROWS}")
        # `MergeFrom` would append the path's steps. It ignores the default type, which a feature
        # with only custom statistics has.
        target_features[path].ClearField("path")
        target_features[path].MergeFrom(feature)


def _has_common_stats(feature: proto.FeatureNameStatistics) -> bool:
    field_name = feature.WhichOneof("stats")
    return field_name is not None and bool(getattr(feature, field_name).HasField("common_stats"))
