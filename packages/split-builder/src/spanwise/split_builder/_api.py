"""The functions that build a dataset in one call."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError, LocalRunner, PathLike, Runner, cache_batches
from spanwise.split_builder._builder import SplitBuilder
from spanwise.split_builder._incremental import IncrementalBuild
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._rules.base import SplitRule
from spanwise.split_builder._shuffle.table_inputs import BatchTransform
from spanwise.split_builder._storage.metadata import DatasetInfo
from spanwise.split_builder._storage.options import DatasetOptions


def build_dataset(
    path: PathLike, splits: Any, *, rule: SplitRule | None = None, **options: Any
) -> DatasetInfo:
    """Write a dataset that TFDS loads. A previous one at `path` is replaced only on success.

    Args:
        splits: Maps each split name to an input of `SplitBuilder.submit_split_generation`. With a
            `rule`, it is one table, source or iterable of examples.
        **options: The keyword arguments of `SplitBuilder`.

    Raises:
        ConfigError: If an argument is invalid, or `path` contains other files.
        DataError: If an example cannot be encoded, or a key is duplicated.
    """
    with SplitBuilder(path, **options) as builder:
        if rule is not None:
            builder.submit_table(splits, rule, detect_frequent_rows=True)
        else:
            with builder.maybe_beam_pipeline():
                for name, data in _get_named_splits(splits):
                    builder.submit_split_generation(name, data)
        return builder.finish()


def write_dataset(
    path: PathLike,
    data: Any,
    rule: SplitRule | None = None,
    *,
    options: DatasetOptions | None = None,
    layout: Layout | None = None,
    pinned: Mapping[str, Any] | None = None,
    transform: Callable[[pa.RecordBatch], pa.RecordBatch] | None = None,
    transformed_schema: pa.Schema | None = None,
    split_transforms: Mapping[str, Callable[[pa.RecordBatch], pa.RecordBatch]] | None = None,
    metadata_directory: PathLike | None = None,
    incremental: IncrementalBuild | None = None,
    runner: Runner | None = None,
) -> DatasetInfo:
    """Write tables as a pipeline step. It raises the same errors as `build_dataset`.

    Args:
        data: One table or source if `rule` is given, or else one per split name.
        layout: A result of `plan_layout`. By default it is inferred, subject to `pinned`.
        transform: Maps each batch, after `rule`, to the same rows with `transformed_schema`. It
            does not affect the order of the examples.
        split_transforms: By split name, a function that replaces `transform` for that split.
        metadata_directory: On an object store, a directory for the metadata, so that the previous
            dataset stays current. The caller copies it to `path` and deletes all but `info.files`.
        incremental: Makes shards belong to the spans of `data`, and reuses the unchanged ones. It
            needs a `rule`, and has no effect with `max_examples_per_split`.
    """
    if (transform is None) != (transformed_schema is None):
        raise ConfigError("pass transform and transformed_schema together")
    mapper = transform and BatchTransform(transform, transformed_schema, split_transforms or {})
    with (
        SplitBuilder(
            path,
            options=options,
            layout=layout,
            pinned=pinned,
            metadata_directory=metadata_directory,
            runner=runner,
        ) as builder,
        cache_batches(runner or LocalRunner()),
    ):
        if incremental and rule and builder.options.max_examples_per_split is None:
            builder.write_spans(data, rule, mapper, incremental)
        else:
            for into, table in _get_named_splits(data) if rule is None else [(rule, data)]:
                builder.submit_table(table, into, mapper)
        return builder.finish()


def _get_named_splits(splits: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(splits, Mapping):
        raise ConfigError("pass the splits by name, as in {'train': data}, or pass a rule")
    return splits.items()
