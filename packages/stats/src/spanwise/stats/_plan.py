"""The entry points: from options to accumulators, and from their states to statistics.

Modules that load Numba are imported on first use, so that reading statistics does not load it.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.core import Accumulator, Cache, Runner, Source, report_notice, scan
from spanwise.stats._constants import ALL_EXAMPLES
from spanwise.stats._features.paths import decode_keys, is_under, to_path
from spanwise.stats._features.types import TypeNames, describe_columns, merge_types
from spanwise.stats._options import StatsOptions
from spanwise.stats._proto.merge import add_generator_result
from spanwise.stats._state_checks import wrap_state_errors


def generate_statistics(
    data: Any,
    options: StatsOptions | None = None,
    *,
    runner: Runner | None = None,
    cache: Cache | None = None,
) -> DatasetFeatureStatisticsList:
    """Compute the statistics of `data` in one pass, with one dataset per slice.

    Args:
        data: A source, an Arrow table, a data frame or a dict of columns.
        runner: Executes the tasks. The default uses local threads.
        cache: Stores states, so that unchanged spans are not read again.

    Raises:
        DataError: If a feature has incompatible types, a weight is invalid or a limit is exceeded.

    >>> generate_statistics({"x": [1, 2, None]}).datasets[0].features[0].num_stats.mean
    1.5
    """
    plan = StatisticsPlan(options)
    if isinstance(data, Source) and plan.accepts_dictionary_arrays:
        data = data.encoded()
    result = scan(data, plan.accumulators, runner=runner, cache=cache, label="Profiling")
    for name in plan.referenced_columns:
        if result.source.num_rows and name not in result.source.schema.names:
            report_notice(f"The statistics options name column {name!r}, which is not in the data.")
    return plan.statistics(result.states, result.source.schema)


class StatisticsPlan:
    """The `accumulators` that `options` require, for a scan that may include others.

    The first profiles every column. Each generator has its own, and so its own cache entries.
    """

    def __init__(self, options: StatsOptions | None = None) -> None:
        from spanwise.stats._profiler.accumulator import Profiler
        from spanwise.stats._slicing.accumulator import SlicedAccumulator
        from spanwise.stats.generators._factory import create_generators

        if not isinstance(options, StatsOptions | None):
            raise TypeError(f"options must be a StatsOptions, not a {type(options).__name__}")
        self.options = options = options or StatsOptions()
        self._allowed_paths = list(map(to_path, options.feature_allowlist or ()))
        columns = None
        if options.feature_allowlist is not None:
            columns = tuple(dict.fromkeys(path[0] for path in self._allowed_paths))
        self._profiler = Profiler(
            columns,
            options.weight_path,
            options.weight_overrides,
            options.categorical_keys,
            float(options.epsilon),
            options.exact_limit,
        )
        self._slicers = (*options.slices, *options.slice_functions)
        sampling = options.sample_rate, options.sample_seed, columns
        accumulators = tuple(
            SlicedAccumulator(inner, self._slicers, *sampling)
            for inner in (self._profiler, *create_generators(options, columns), *options.generators)
        )
        self.accumulators: tuple[Accumulator[Any, Any], ...] = accumulators
        self._sliced_profiler = accumulators[0]

    @property
    def referenced_columns(self) -> list[str]:
        """The columns that the allowlist, the label and the slices refer to."""
        label = [to_path(self.options.label_feature)] if self.options.label_feature else []
        sliced = [name for slicer in self._slicers for name in getattr(slicer, "columns", ())]
        return list(dict.fromkeys([path[0] for path in self._allowed_paths + label] + sliced))

    @property
    def accepts_dictionary_arrays(self) -> bool:
        """Whether to scan `Source.encoded`: no rows are selected, and no user code reads them."""
        modules = (type(generator).__module__ for generator in self.options.generators)
        is_built_in = all(module.startswith("spanwise.") for module in modules)
        return is_built_in and not self._slicers and self.options.sample_rate is None

    def statistics(
        self, states: Sequence[Any], schema: pa.Schema | None = None
    ) -> DatasetFeatureStatisticsList:
        """Convert `states`, one per accumulator, to statistics. Raises `DataError` if corrupt.

        The source's `schema` sets the order of the features, and adds the all-null ones.
        """
        from spanwise.stats._encoder.statistics import encode_profile

        pairs = zip(self.accumulators, states, strict=True)
        profiles, *generator_results = (accumulator.result(state) for accumulator, state in pairs)
        with wrap_state_errors(states[0].is_deserialized):
            types = self._select_features(profiles[ALL_EXAMPLES].types, schema)
        statistics = DatasetFeatureStatisticsList()
        for name in sorted(profiles, key=lambda name: (name != ALL_EXAMPLES, name)):
            dataset = statistics.datasets.add(name=name if self._slicers else "")
            with wrap_state_errors(states[0].is_deserialized):
                encode_profile(dataset, profiles[name], types, self.options)
            for result_by_slice in generator_results:
                if name in result_by_slice:
                    add_generator_result(dataset, result_by_slice[name])
        return statistics

    def key_figures(self, states: Sequence[Any]) -> dict[str, Any]:
        """Return the row count, and each feature's missing fraction and mean, as JSON values."""
        from spanwise.stats._encoder.statistics import compute_key_metrics

        with wrap_state_errors(states[0].is_deserialized):
            profile = self._profiler.summarize_state(states[0].by_slice[ALL_EXAMPLES])
            return compute_key_metrics(profile, list(self._select_features(profile.types, None)))

    def compute_digest(self, states: Sequence[Any]) -> str:
        """Return a digest of the first of `states` that does not depend on how it is compressed."""
        return self._sliced_profiler.compute_digest(states[0])

    def _select_features(self, observed_types: TypeNames, schema: pa.Schema | None) -> TypeNames:
        """Return the features to report, with each struct's children directly after it."""
        columns = () if schema is None else describe_columns(schema)
        types = {key + suffix: name for _, key, _, features in columns for suffix, name in features}
        merge_types(types, observed_types)
        pairs = list(zip(decode_keys(list(types)), types, strict=True))
        if self.options.feature_allowlist is not None:
            allowed = set(self._allowed_paths)
            ancestors = {path[:size] for path in allowed for size in range(1, len(path))}
            pairs = [pair for pair in pairs if pair[0] in ancestors or is_under(pair[0], allowed)]
        if any(len(path) > 1 for path, _ in pairs):
            order = {path: index for index, (path, _) in enumerate(pairs)}
            pairs.sort(key=lambda pair: [order[pair[0][: i + 1]] for i in range(len(pair[0]))])
        return {key: types[key] for _, key in pairs}
