"""Picklable TensorFlow functions, which are serialized as a SavedModel."""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from spanwise.transform._graph.temp_directory import (
    TempDirectory,
    read_directory,
    write_temp_directory,
)

_MAX_LOADED_MODELS = 8
_loaded_models: OrderedDict[str, tuple[Any, TempDirectory]] = OrderedDict()
_load_lock = threading.Lock()


def serialize_module(module: tf.Module, signatures: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files of the SavedModel of `module`."""
    directory = TempDirectory()
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(directory.path), signatures, options)
    files = read_directory(directory.path)
    del files["fingerprint.pb"]  # It is optional, and has a random id.
    return files


class PortableFunctions:
    """The `functions` of a module that is built on first use, and saved when first pickled."""

    def __init__(self, build_module: Callable[[], tf.Module]) -> None:
        self._build_module, self._name = build_module, uuid.uuid4().hex
        self._module: tf.Module | None = None
        self._files: Mapping[str, bytes] = {}
        self._lock = threading.RLock()

    def _get_module(self) -> tf.Module:
        with self._lock:
            self._module = self._module or self._build_module()
            return self._module

    def __call__(self, index: int, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(self._get_module().functions[index](*tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            if self._get_module().functions and not self._files:
                self._files = serialize_module(self._get_module(), {})
        return _SavedFunctions, (self._name, self._files)


class _SavedFunctions:
    """The unpickled form, which each process loads once for all tasks."""

    def __init__(self, name: str, files: Mapping[str, bytes]) -> None:
        self.name, self.files = name, files

    def __call__(self, index: int, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        with _load_lock:
            if self.name not in _loaded_models:
                directory = write_temp_directory(self.files)
                _loaded_models[self.name] = tf.saved_model.load(str(directory.path)), directory
            _loaded_models.move_to_end(self.name)
            module, directory = _loaded_models[self.name]
            if len(_loaded_models) > _MAX_LOADED_MODELS:
                _loaded_models.popitem(last=False)
        return list(module.functions[index](*tensors))
