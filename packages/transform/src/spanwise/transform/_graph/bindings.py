"""The values of a graph's placeholders: analyzer results and captured objects."""

import functools
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise.core import ConfigError, fingerprint
from spanwise.transform._specs.host_tensors import HostTensor, StringTensor, to_tensor


class Binding(ABC):
    """The value of one placeholder."""

    @abstractmethod
    def get_tensor(self) -> tf.Tensor:
        """Return the value, for use in the graph that is being built."""

    @property
    @abstractmethod
    def identity(self) -> str | None:
        """A fingerprint of the value, or None if it cannot be cached."""

    @property
    def owner(self) -> Any:
        """The object that a SavedModel must track for the value to be saved, if any."""
        return None


class Constant(Binding):
    """An analyzer's result."""

    def __init__(self, value: HostTensor) -> None:
        self.value = value

    def get_tensor(self) -> tf.Tensor:
        return to_tensor(self.value)

    @functools.cached_property
    def identity(self) -> str:
        value = self.value
        return fingerprint((value.flat, value.shape) if isinstance(value, StringTensor) else value)


class CapturedTensor(Binding):
    """An eager tensor, or the handle of a resource, that the function used."""

    def __init__(self, handle: tf.Tensor, owner: Any = None) -> None:
        self._handle, self._owner = handle, owner

    def get_tensor(self) -> tf.Tensor:
        return self._handle

    @property
    def owner(self) -> Any:
        return self._owner

    @functools.cached_property
    def identity(self) -> str | None:
        if self._handle.dtype not in (tf.resource, tf.variant):
            return _fingerprint_tensor(self._handle)
        if isinstance(self._owner, tf.Variable):
            return _fingerprint_tensor(self._owner)
        if isinstance(self._owner, tf.lookup.StaticHashTable):
            keys, values = self._owner.export()
            order = np.argsort(keys.numpy())
            return fingerprint(
                _fingerprint_tensor(tf.gather(keys, order)),
                _fingerprint_tensor(tf.gather(values, order)),
            )
        return "table filled by the graph" if isinstance(self._owner, UninitializedTable) else None


class AssetPath(Binding):
    """The path of a file that is copied into an export. Its identity is the file's content."""


class UserFile(AssetPath):
    """A user-provided file that the graph reads."""

    def __init__(self, path: str, asset: tf.saved_model.Asset | None = None) -> None:
        self.path, self.name = path, os.path.basename(path)
        self._asset = asset or tf.saved_model.Asset(path)

    def get_tensor(self) -> tf.Tensor:
        return self._asset.asset_path

    @property
    def owner(self) -> tf.saved_model.Asset:
        return self._asset

    @functools.cached_property
    def identity(self) -> str | None:
        return fingerprint(Path(self.path).read_bytes()) if os.path.isfile(self.path) else None


class UninitializedTable(tf.saved_model.experimental.TrackableResource):  # type: ignore[misc]
    """A table that an op of the graph initializes.

    TensorFlow names such a table after its path tensor, so two fits would otherwise share one
    table.
    """

    def __init__(self, key_dtype: tf.DType, value_dtype: tf.DType) -> None:
        super().__init__()
        self._options = {"key_dtype": key_dtype.name, "value_dtype": value_dtype.name}
        self._shared_name = f"table_{uuid.uuid4().hex}"

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(shared_name=self._shared_name, **self._options)


def _fingerprint_tensor(tensor: tf.Tensor) -> str:
    return fingerprint(tf.io.serialize_tensor(tensor).numpy())


TABLE_INITIALIZER_OPS = (
    "InitializeTableFromDataset",
    "InitializeTableFromTextFileV2",
    "InitializeTableV2",
    "LookupTableImportV2",
)
PATH_INPUT_INDICES = {"ReadFile": 0, "InitializeTableFromTextFileV2": 1}
"""The index of the file path among the inputs of each op that reads a file."""


def select_resources(tracked: Sequence[Any]) -> Sequence[Any]:
    """Return the tracked objects that an export requires in addition to the bindings' owners."""
    standalone_types = (
        tf.saved_model.Asset | tf.lookup.StaticHashTable | tf.lookup.StaticVocabularyTable
    )
    # The initializer of another resource type, as in a loaded model, may use any object.
    if any(
        hasattr(trackable, "resource_handle") and not isinstance(trackable, standalone_types)
        for trackable in tracked
    ):
        return tracked
    return [trackable for trackable in tracked if isinstance(trackable, standalone_types)]


def bind_captures(function: Any, tracked: Sequence[Any]) -> dict[str, Binding]:
    """Return a binding for each capture of a concrete function, by placeholder name."""
    graph, captured = function.graph, function.captured_inputs
    owners = {id(variable.handle): variable for variable in graph.variables}
    for trackable in tracked:
        if isinstance(trackable, tf.saved_model.Asset):
            owners[id(trackable.asset_path)] = trackable
        elif isinstance(trackable, tf.Variable):
            owners[id(trackable.handle)] = trackable
        elif hasattr(trackable, "resource_handle"):
            owners.setdefault(id(trackable.resource_handle), trackable)
    file_read_ops = (op for op in graph.get_operations() if op.type in PATH_INPUT_INDICES)
    path_nodes = {op.inputs[PATH_INPUT_INDICES[op.type]].op.name for op in file_read_ops}
    bindings: dict[str, Binding] = {}
    placeholders = graph.inputs[len(graph.inputs) - len(captured) :]
    for placeholder, value in zip(placeholders, captured, strict=True):
        name, owner = placeholder.op.name, owners.get(id(value))
        if isinstance(owner, tf.saved_model.Asset) or name in path_nodes:
            bindings[name] = UserFile(os.fsdecode(value.numpy()), owner)
        elif owner is None and value.dtype == tf.resource:
            table = _replace_untracked_table(placeholder, value)
            bindings[name] = CapturedTensor(table.resource_handle, table)
        else:
            bindings[name] = CapturedTensor(value, owner)
    return bindings


def _replace_untracked_table(placeholder: tf.Tensor, handle: tf.Tensor) -> Any:
    """Return a trackable replacement for a table that the function did not track."""
    consumers = placeholder.consumers()
    lookup = next((op for op in consumers if op.type == "LookupTableFindV2"), None)
    if lookup is None:
        raise ConfigError(
            "the preprocessing_fn uses a table, dataset or model that could not be exported; "
            "create it with make_and_track_object"
        )
    dtypes = lookup.get_attr("Tin"), lookup.get_attr("Tout")
    if any(op.type in TABLE_INITIALIZER_OPS for op in consumers):
        return UninitializedTable(*dtypes)
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=dtypes[0], Tvalues=dtypes[1]
    )
    # The default value is unused, because each lookup op in the graph has its own.
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), values[0])
