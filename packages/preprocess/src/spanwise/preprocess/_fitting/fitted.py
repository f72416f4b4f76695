"""A fitted recipe: applying, inspecting, saving and exporting it."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import (
    ConfigError,
    DataError,
    LocalRunner,
    Partition,
    PartitionMetadata,
    PathLike,
    Runner,
    Source,
    TableSource,
    as_source,
    import_extra,
    read_counted,
    resolve_location,
)
from spanwise.core.options import format_suggestion
from spanwise.preprocess import program as ir
from spanwise.preprocess._backends.arrow import BatchFunction
from spanwise.preprocess._backends.missing_markers import replace_column_markers
from spanwise.preprocess._backends.row import compile_row_function
from spanwise.preprocess._fitting import storage
from spanwise.preprocess._recipes.description import ColumnRecord, describe_columns
from spanwise.preprocess._recipes.recipe import Recipe
from spanwise.preprocess._steps.vocabulary import Vocabulary

_MAX_BATCH_ROWS, _MAX_BATCH_BYTES = 1 << 18, 32 << 20


class FittedRecipe:
    """The result of `fit` or `load`. It is immutable, thread-safe and picklable."""

    def __init__(self, state: storage.FitState) -> None:
        self._state = state
        self._known_columns = frozenset(state.column_names).union(self.program.columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedRecipe, (self._state,)

    @property
    def recipe(self) -> Recipe:
        return self._state.recipe

    @functools.cached_property
    def program(self) -> ir.Program:
        """The primitives for all rows but training rows, including the label's outputs."""
        return self._state.program.resolve(training=False)

    @property
    def serving_program(self) -> ir.Program:
        """`program` without the outputs that are computed from the label."""
        return self.program.exclude_columns(filter(None, [self.recipe.label]))

    @property
    def inverse_program(self) -> ir.Program:
        """For each scaled output, its inverse as a function of the inputs `values` and `key`."""
        return self._state.inverses

    @property
    def schema(self) -> pa.Schema:
        """The schema of the transformed table."""
        return self.program.schema

    @property
    def vocabularies(self) -> Mapping[str, Vocabulary]:
        """The vocabulary of each output that has one."""
        return self._state.vocabularies

    def values(self) -> list[dict[str, Any]]:
        """Return each step's fitted parameters as JSON, with arrays over 10,000 items truncated."""
        return copy.deepcopy(self._state.reports)

    def describe_columns(self) -> list[ColumnRecord]:
        """Return what became of each raw column."""
        return describe_columns(self.recipe, self._state.column_names, self._state.sources)

    def get_feature_names(self, output: str) -> list[str]:
        """Return a name for each value in a row of a fixed-size output, such as a matrix."""
        node = _find_output(self.program, output, "output").node
        names = name_flat_columns(output, node, self.vocabularies.get(output))
        concatenated = self._state.matrix_columns.get(output, [])
        return list(concatenated) if len(concatenated) == len(names) else names

    def batch_function(self, *, training: bool = False) -> BatchFunction:
        """Return the picklable transform of one record batch. See `apply` for `training`."""
        return BatchFunction(self._state.program.resolve(training=training))

    def apply(self, data: Any, *, training: bool = False, runner: Runner | None = None) -> pa.Table:
        """Transform a source, table, data frame, dict of columns, list of rows or one row.

        The label may be absent, and so may a column that is only passed through. Their outputs
        are then absent too.

        Args:
            data: The rows.
            training: True for the rows that the recipe was fitted on, so that `target_encode`
                gives them out-of-fold values. It affects no other step.
            runner: By default, local threads.

        Raises:
            DataError: If a column is absent, or has the wrong type or shape.
        """
        table, runner = convert_rows(data), runner or LocalRunner()
        program = self._state.program.resolve(training=training)
        source = make_source(table).settled(runner=runner)
        absent = set(program.columns).difference(source.schema.names)
        program = program.exclude_columns(absent & self._find_optional_columns(program))
        # In rows, an absent key is a missing value.
        if (required := absent.intersection(program.columns)) and table is data:
            raise DataError(f"the data has no column {', '.join(map(repr, sorted(required)))}")
        if not program.outputs:
            raise DataError(f"the data has none of the columns {sorted(absent)}")
        function = BatchFunction(program)
        task = functools.partial(_transform_partition, function)
        parts = runner.map(task, source.partitions, "Applying")
        return pa.Table.from_batches([batch for part in parts for batch in part], function.schema)

    def apply_row(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Transform one request, as `apply([row]).to_pylist()[0]` does.

        An absent key is a missing value, except that the label and a column that is only passed
        through then have no outputs.

        Raises:
            DataError: If a key is not a column of the fitted data, or a value has the wrong type.
        """
        if type(row) is not dict and not isinstance(row, Mapping):
            raise DataError(f"row must be a dict, not a {type(row).__name__}")
        if not self._known_columns.issuperset(row):
            key = next(key for key in row if key not in self._known_columns)
            hint = format_suggestion(str(key), self._state.column_names)
            raise DataError(f"the key {key!r} is not a column of the fitted data{hint}")
        return self._get_row_function(self._optional_columns.difference(row))(row)

    @functools.cached_property
    def _get_row_function(self) -> Callable[[frozenset[str]], Callable[[Any], dict[str, Any]]]:
        return functools.lru_cache(maxsize=16)(
            lambda absent: compile_row_function(self.program.exclude_columns(absent))
        )

    @functools.cached_property
    def _optional_columns(self) -> frozenset[str]:
        return self._find_optional_columns(self.program)

    def _find_optional_columns(self, program: ir.Program) -> frozenset[str]:
        """Return the label's column, and those that `program` only passes through."""
        computed = [output.node for output in program.outputs if not output.is_passthrough]
        inputs, label = ir.find_inputs(computed).values(), self.recipe.label
        required = {x.path[0] for x in inputs if not x.matches_name(label)}
        return frozenset(program.columns).difference(required)

    def invert(self, output: str, values: Any, key: Any = None) -> NDArray[np.float64]:
        """Undo the scalers of `output`, for example on predictions of a scaled label.

        `key` has one key for each row of `values`, and is required if a scaler has `per`.
        """
        inverse = _find_output(self.inverse_program, output, "scaled output")
        function, array = BatchFunction(ir.Program((inverse,))), np.asarray(values, np.float64)
        columns = {"values": pa.array(array.ravel())}
        if "key" in function.columns:
            keys = np.atleast_1d(np.asarray(key, object)).ravel()
            if key is None or len(keys) != len(np.atleast_1d(array)):
                raise ConfigError(f"{output!r} was scaled per key, so it needs a key for each row")
            columns["key"] = pa.array(keys.repeat(array.size // max(len(keys), 1)).tolist())
        return np.asarray(function(pa.record_batch(columns))[0]).reshape(array.shape)

    def to_files(self) -> dict[str, bytes]:
        """Return the content of each file that `save` writes, with the metadata file last."""
        return storage.serialize_state(self._state)

    def save(self, directory: PathLike, *, exports: Mapping[str, bytes] | None = None) -> None:
        """Write the fit as data, atomically replacing any previous fit and its exports.

        `exports` has more files to write in the same commit, by relative path.
        """
        storage.write_fit_files({**(exports or {}), **self.to_files()}, directory)

    def to_onnx(
        self, model: Any = None, *, connections: Mapping[str, str | Sequence[str]] | None = None
    ) -> Any:
        """Return `serving_program` as an `onnx.ModelProto`. See `export_onnx`."""
        import_extra("onnx", extra="onnx", feature="exporting to ONNX")
        from spanwise.preprocess._backends.onnx_model import build_model

        return build_model(self.serving_program, model, connections)

    def export_onnx(
        self,
        path: PathLike,
        model: Any = None,
        *,
        connections: Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        """Write an ONNX model that ONNX Runtime serves without Spanwise.

        Args:
            path: The file to write.
            model: An `onnx.ModelProto`, or its path, to run on the features in the same file.
            connections: The feature for each input of `model`, or a list of features, which are
                concatenated in that order as float32 with NaN for missing values. By default it
                is the feature of the same name, or the only feature.

        Raises:
            ConfigError: If ONNX cannot express a step, or an input of `model` has no feature.
        """
        content = self.to_onnx(model, connections=connections).SerializeToString(deterministic=True)
        resolve_location(path).write_bytes(content)


def load(directory: PathLike) -> FittedRecipe:
    """Read what `FittedRecipe.save` wrote. Raises `DataError` if it is absent or damaged."""
    return FittedRecipe(storage.read_state(resolve_location(directory)))


def convert_rows(data: Any) -> Any:
    """Return a list of rows, or a dict with a scalar value, as a dict of columns; else `data`."""
    if isinstance(data, Mapping) and any(
        isinstance(value, str | bytes | Mapping) or not hasattr(value, "__len__")
        for value in data.values()
    ):
        data = [data]
    if not isinstance(data, list):
        return data
    if not all(isinstance(row, Mapping) for row in data):
        raise ConfigError("a list must have a dict for each row; open files as a source first")
    names = dict.fromkeys(name for row in data for name in row)
    return {name: [row.get(name) for row in data] for name in names}


def make_source(data: Any) -> Source:
    """Return `data` as a source. A table in memory is divided into large batches of equal size.

    A recipe processes one column at a time, so it has a fixed cost for each column of each batch.
    """
    if isinstance(data, Mapping):
        data = {name: replace_column_markers(values) for name, values in data.items()}
    source = as_source(data)
    if source is data or not isinstance(source, TableSource):
        return source
    table = source.table
    batch_count = math.ceil(max(len(table) / _MAX_BATCH_ROWS, table.nbytes / _MAX_BATCH_BYTES, 1))
    return TableSource(table, batch_row_count=math.ceil(len(table) / batch_count))


def name_flat_columns(name: str, node: ir.Node, vocabulary: Vocabulary | None) -> list[str]:
    """Return a name for each value in a row: `name`, `name=token` or `name_index`."""
    if (size := ir.get_fixed_size(node.shape)) is None:
        raise ConfigError(f"{name!r} is a list of variable length; end its steps with one_hot")
    if not node.shape:
        return [name]
    tokens: list[str | None] = [None] * size
    is_one_hot = isinstance(node.primitive, ir.OneHot) and len(node.shape) == 1
    if vocabulary and is_one_hot and size >= vocabulary.id_count:
        tokens = vocabulary.decode(range(size))
    return [f"{name}_{i}" if token is None else f"{name}={token}" for i, token in enumerate(tokens)]


def _find_output(program: ir.Program, name: str, description: str) -> ir.Output:
    outputs = {output.name: output for output in program.outputs}
    if name not in outputs:
        raise ConfigError(f"there is no {description} {name!r}; there are {list(outputs)}")
    return outputs[name]


def _transform_partition(function: BatchFunction, partition: Partition) -> list[pa.RecordBatch]:
    return list(map(function, read_counted(partition, function.columns, PartitionMetadata())))
