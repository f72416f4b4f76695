"""TFDV's functions under one name, with TFDV's arguments and defaults.

It is in `pipeline` because only that package may import both `validation` and `report`.
"""

import dataclasses
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    DatasetFeatureStatistics,
    DatasetFeatureStatisticsList,
    FeatureNameStatistics,
)

from spanwise import stats as spanwise_stats
from spanwise import table_io, tfrecord_io, validation
from spanwise.core import ConfigError, PathLike, Paths, Source
from spanwise.report import (
    compare_slices,
    display_anomalies,
    display_schema,
    get_statistics_html,
    visualize_statistics,
)
from spanwise.stats import FeaturePath, get_feature_value_slicer
from spanwise.validation import (
    get_domain,
    get_feature,
    set_domain,
    validate_corresponding_slices,
)

__all__ = [
    "FeaturePath",
    "StatsOptions",
    "compare_slices",
    "display_anomalies",
    "display_schema",
    "experimental_get_feature_value_slicer",
    "generate_statistics_from_csv",
    "generate_statistics_from_dataframe",
    "generate_statistics_from_tfrecord",
    "get_domain",
    "get_feature",
    "get_feature_stats",
    "get_feature_value_slicer",
    "get_slice_stats",
    "get_statistics_html",
    "infer_schema",
    "load_anomalies_text",
    "load_schema_text",
    "load_statistics",
    "load_stats_binary",
    "load_stats_text",
    "set_domain",
    "update_schema",
    "validate_corresponding_slices",
    "validate_examples_in_csv",
    "validate_examples_in_tfrecord",
    "validate_statistics",
    "visualize_statistics",
    "write_anomalies_text",
    "write_schema_text",
    "write_stats_text",
]

type _Options = spanwise_stats.StatsOptions

infer_schema = functools.partial(validation.infer_schema, strict=True)
update_schema = functools.partial(validation.update_schema, strict=True)
validate_statistics = functools.partial(validation.validate_statistics, strict=True)
experimental_get_feature_value_slicer = get_feature_value_slicer


@dataclasses.dataclass(frozen=True, kw_only=True)
class StatsOptions(spanwise_stats.StatsOptions):
    """`stats.StatsOptions`, where `infer_type_from_schema` reads CSV with the types of `schema`."""

    infer_type_from_schema: bool = False


def generate_statistics_from_tfrecord(
    data_location: Paths,
    output_path: PathLike | None = None,
    stats_options: _Options | None = None,
    pipeline_options: Any = None,
) -> DatasetFeatureStatisticsList:
    """Compute the statistics of TFRecord files of Examples.

    Args:
        output_path: Also write the statistics there, as a TFRecord file.
        pipeline_options: Beam's `PipelineOptions`, to run on Beam instead of on local threads.
    """
    source = tfrecord_io.TFRecordSource(data_location)
    return _save_statistics(_scan_source(source, stats_options, pipeline_options), output_path)


def generate_statistics_from_csv(
    data_location: Paths,
    column_names: Sequence[str] | None = None,
    delimiter: str = ",",
    output_path: PathLike | None = None,
    stats_options: _Options | None = None,
    pipeline_options: Any = None,
) -> DatasetFeatureStatisticsList:
    """Compute the statistics of CSV files, whose first line is a header if `column_names` is None.

    The other arguments are those of `generate_statistics_from_tfrecord`.
    """
    source = _open_csv(data_location, column_names, delimiter, stats_options)
    return _save_statistics(_scan_source(source, stats_options, pipeline_options), output_path)


def generate_statistics_from_dataframe(
    dataframe: Any, stats_options: _Options | None = None, n_jobs: int = 1
) -> DatasetFeatureStatisticsList:
    """Compute the statistics of a data frame on all cores, whatever `n_jobs` is."""
    return spanwise_stats.generate_statistics(dataframe, stats_options)


def validate_examples_in_tfrecord(
    data_location: Paths,
    stats_options: _Options,
    output_path: PathLike | None = None,
    pipeline_options: Any = None,
) -> DatasetFeatureStatisticsList:
    """Return the statistics of the invalid rows, in the slices of `RowChecker.slice_invalid_rows`.

    Raises:
        ConfigError: If `stats_options` have no schema.
    """
    source = tfrecord_io.TFRecordSource(data_location)
    return _save_statistics(
        _scan_invalid_rows(source, stats_options, pipeline_options), output_path
    )


def validate_examples_in_csv(
    data_location: Paths,
    stats_options: _Options,
    column_names: Sequence[str] | None = None,
    delimiter: str = ",",
    output_path: PathLike | None = None,
    pipeline_options: Any = None,
) -> DatasetFeatureStatisticsList:
    """Do what `validate_examples_in_tfrecord` does, for CSV files."""
    source = _open_csv(data_location, column_names, delimiter, stats_options)
    return _save_statistics(
        _scan_invalid_rows(source, stats_options, pipeline_options), output_path
    )


def get_slice_stats(
    stats: DatasetFeatureStatisticsList, slice_key: str
) -> DatasetFeatureStatisticsList:
    """Return a list of only the slice `slice_key`. Raises `DataError` if there is none."""
    return DatasetFeatureStatisticsList(datasets=[spanwise_stats.get_slice_stats(stats, slice_key)])


# The following functions differ from those that they call only in the names of their parameters.


def get_feature_stats(
    stats: DatasetFeatureStatistics, feature_path: FeaturePath
) -> FeatureNameStatistics:
    return spanwise_stats.get_feature_stats(stats, feature_path)


def load_statistics(input_path: Paths) -> DatasetFeatureStatisticsList:
    return spanwise_stats.load_statistics(input_path)


load_stats_binary = load_stats_text = load_statistics


def write_stats_text(stats: DatasetFeatureStatisticsList, output_path: PathLike) -> None:
    spanwise_stats.write_statistics(stats, output_path, "text")


def load_schema_text(input_path: PathLike) -> Schema:
    return validation.load_schema(input_path)


def write_schema_text(schema: Schema, output_path: PathLike) -> None:
    validation.write_schema(schema, output_path)


def load_anomalies_text(input_path: PathLike) -> Anomalies:
    return validation.load_anomalies(input_path)


def write_anomalies_text(anomalies: Anomalies, output_path: PathLike) -> None:
    validation.write_anomalies(anomalies, output_path)


def __getattr__(name: str) -> Any:
    """Import the Beam transforms on use, since Beam is optional."""
    if name.startswith(("GenerateStat", "MergeDataset", "WriteStatistics", "default_sharded")):
        return getattr(importlib.import_module("spanwise.stats.beam"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _open_csv(
    path: Paths, names: Sequence[str] | None, delimiter: str, options: _Options | None
) -> Source:
    schema = (
        options.schema
        if isinstance(options, StatsOptions) and options.infer_type_from_schema
        else None
    )
    header_line = 1 if names is None else 0
    return table_io.CsvSource(
        path, schema, separator=delimiter, column_names=names, header_line=header_line
    )


def _scan_source(
    source: Source, options: _Options | None, pipeline_options: Any
) -> DatasetFeatureStatisticsList:
    runner = None
    if pipeline_options is not None:
        from spanwise.core.beam import BeamRunner

        runner = BeamRunner(options=pipeline_options.get_all_options(drop_default=True))
    return spanwise_stats.generate_statistics(source, options, runner=runner)


def _scan_invalid_rows(
    source: Source, options: _Options, pipeline_options: Any
) -> DatasetFeatureStatisticsList:
    if options.schema is None:
        raise ConfigError("stats_options must have a schema to validate the rows against")
    slicer = validation.RowChecker(options.schema).slice_invalid_rows
    options = dataclasses.replace(options, slices=(), slice_functions=[slicer])
    statistics = _scan_source(source, options, pipeline_options)
    del statistics.datasets[0]  # The slice of all rows.
    return statistics


def _save_statistics(
    statistics: DatasetFeatureStatisticsList, output_path: PathLike | None
) -> DatasetFeatureStatisticsList:
    if output_path is not None:
        spanwise_stats.write_statistics(statistics, output_path, "tfrecord")
    return statistics
