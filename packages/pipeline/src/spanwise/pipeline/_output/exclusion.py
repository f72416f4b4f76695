"""Removal of the values of excluded columns from what a run inherits."""

from collections.abc import Callable, Iterable, MutableSequence
from dataclasses import replace

from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from spanwise import core
from spanwise.pipeline._output.baseline import Baseline, History, load_baseline
from spanwise.pipeline._output.manifest import read_manifest
from spanwise.pipeline._output.versions import list_versions
from spanwise.split_builder import VERSIONS_DIRECTORY

type ColumnPredicate = Callable[[str], bool]


def exclude_from_baseline(baseline: Baseline, is_excluded: ColumnPredicate) -> Baseline:
    """Return `baseline` without the excluded columns. Its protos are modified in place."""
    if baseline.schema is not None:
        exclude_from_schema(baseline.schema, is_excluded)
    if baseline.statistics is not None:
        _exclude_from_statistics(baseline.statistics, is_excluded)
    excluded_columns = list(filter(is_excluded, baseline.history.columns))
    history = _exclude_from_history(baseline.history, is_excluded) if excluded_columns else None
    return replace(baseline, history=history or baseline.history, excluded_columns=excluded_columns)


def exclude_from_schema(schema: schema_pb2.Schema, is_excluded: ColumnPredicate) -> None:
    """Delete the excluded features from `schema`, with the domains that only they use."""
    used_domains = _find_domain_names(schema.feature)
    _delete_where(schema.feature, lambda feature: is_excluded(feature.name))
    unused_domains = used_domains - _find_domain_names(schema.feature)
    for domains in (schema.string_domain, schema.int_domain, schema.float_domain):
        _delete_where(domains, lambda domain: domain.name in unused_domains)


def clear_cache(
    cache: core.Cache | None, output: core.Location, is_excluded: ColumnPredicate
) -> None:
    """Empty `cache` if the last run or a version in `output` had a column that `is_excluded`."""
    prune = getattr(cache, "prune", None)
    if prune is None or (manifest := read_manifest(output)) is None:
        return
    # The columns of a rejected run are in no version, but their statistics are cached.
    columns = list(manifest.get("rejected_columns", ()))
    retained = (output / VERSIONS_DIRECTORY / r["version"] for r in list_versions(manifest)[1:])
    try:
        for directory in (output, *retained):
            columns += load_baseline("auto", directory).list_columns()
        column = next(filter(is_excluded, columns), None)
        reason = None if column is None else f"it held values of {column!r}"
    except core.ConfigError, core.DataError:
        reason = f"the columns of {output} cannot be read, and may include excluded ones"
    if reason:
        prune(0)
        core.report_notice(f"The cache was cleared, since {reason}.")


def _exclude_from_history(history: History, is_excluded: ColumnPredicate) -> History:
    """The failed spans are validated again, and their stored messages may quote any column."""
    return replace(
        history,
        metrics=[span.drop_columns(is_excluded) for span in history.metrics],
        failed_spans={name: {"digest": "", "findings": []} for name in history.failed_spans},
    )


def _exclude_from_statistics(
    statistics: statistics_pb2.DatasetFeatureStatisticsList, is_excluded: ColumnPredicate
) -> None:
    def get_column(feature: statistics_pb2.FeatureNameStatistics) -> str:
        return str(feature.path.step[0] if feature.path.step else feature.name)

    columns = {get_column(feature) for each in statistics.datasets for feature in each.features}
    excluded_columns = set(filter(is_excluded, columns))
    # The name of a slice holds its column and value, as in `city_Paris`.
    _delete_where(
        statistics.datasets,
        lambda dataset: any(f"{column}_" in dataset.name for column in excluded_columns),
    )
    for dataset in statistics.datasets if excluded_columns else ():
        _delete_where(dataset.features, lambda feature: get_column(feature) in excluded_columns)
        _delete_where(
            dataset.cross_features,
            lambda cross: bool({*cross.path_x.step[:1], *cross.path_y.step[:1]} & excluded_columns),
        )


def _find_domain_names(features: Iterable[schema_pb2.Feature]) -> set[str]:
    return {
        name
        for feature in features
        for name in (feature.domain, *_find_domain_names(feature.struct_domain.feature))
    }


def _delete_where[Item](items: MutableSequence[Item], predicate: Callable[[Item], bool]) -> None:
    for index in reversed(range(len(items))):
        if predicate(items[index]):
            del items[index]
