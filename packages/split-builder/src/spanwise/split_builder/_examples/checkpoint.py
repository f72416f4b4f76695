"""Execution of one generator per shard, with checkpoints that let a failed build resume."""

import functools
import itertools
import json
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.core import Location, Runner, fingerprint, report_notice
from spanwise.split_builder._examples.spool import Chunk, Spooler, load_index, save_index
from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.containers import FeaturesDict
from spanwise.split_builder._features.tfds_json import iter_label_files, to_json

type ShardGenerator = Callable[[], Iterable[Any]]

_KEYS_PER_SHARD = 1 << 40
_FILE_PREFIX = "file:"
_MAX_PATH_LENGTH = 4096


@dataclass(frozen=True)
class _ShardTask:
    split: str
    declared: Mapping[str, Feature]
    max_examples: int | None
    generator: ShardGenerator
    index: int
    index_file: Location

    def spool(self) -> bool:
        first_key = self.index * _KEYS_PER_SHARD
        spooler = Spooler(self.split, self.declared, self.index_file, None, first_key)
        spooler.extend(itertools.islice(self.generator(), self.max_examples))
        save_index(self.index_file, spooler.finish())
        return True

    def resume(self) -> bool:
        """Run the generator unless a checkpoint has the same inputs. Return whether it ran."""
        inputs_file = self.index_file.with_path(f"{self.index_file.path}.json")
        inputs = _hash_inputs(self.generator)
        if inputs_file.exists() and _match_inputs(json.loads(inputs_file.read_bytes()), inputs):
            return False
        inputs_file.delete()
        self.spool()
        # Values that the generator itself modified are its log or state, not its input.
        unchanged = dict(inputs.items() & _hash_inputs(self.generator).items())
        inputs_file.write_bytes(json.dumps(unchanged).encode())
        return True


def spool_shards(
    split: str,
    generators: Sequence[ShardGenerator],
    declared: Mapping[str, Feature],
    max_examples: int | None,
    directory: Location,
    runner: Runner,
    resume: bool,
) -> list[list[Chunk]]:
    """Return each shard's chunks. With `resume`, reuse the valid checkpoints in `directory`."""
    features = FeaturesDict(declared)
    features_json, label_files = to_json(features), iter_label_files(features)
    prefix = fingerprint(1, split, len(generators), max_examples, features_json, *label_files)
    shards = [
        _ShardTask(split, declared, max_examples, generator, index, directory / f"{prefix}-{index}")
        for index, generator in enumerate(generators)
    ]
    task = _ShardTask.resume if resume else _ShardTask.spool
    if reused := runner.map(task, shards, "Generating").count(False):
        report_notice(f"Split {split!r}: reused {reused} of {len(shards)} shards from checkpoints.")
    return [load_index(shard.index_file) for shard in shards]


def _match_inputs(saved: Mapping[str, str], current: Mapping[str, str]) -> bool:
    """Return whether the `saved` inputs equal the `current` ones, ignoring deleted files."""
    return all(
        current.get(name) == digest or (name.startswith(_FILE_PREFIX) and name not in current)
        for name, digest in saved.items()
    )


def _hash_inputs(generator: ShardGenerator) -> dict[str, str]:
    """Return fingerprints of the code, arguments, globals and referenced files of `generator`."""
    inputs: dict[str, str] = {}
    for name, value in (*_iter_bound_values(generator), *_find_used_globals(generator).items()):
        inputs[name] = fingerprint(_describe_value(value, inputs, ()))
    return inputs


def _find_used_globals(generator: Any) -> dict[str, Any]:
    """Return the globals that `generator` references, directly or via functions of its module."""
    while isinstance(generator, functools.partial):
        generator = generator.func
    function = getattr(generator, "__func__", generator)
    if not isinstance(function, types.FunctionType):
        return {}
    module, pending = function.__globals__, [function.__code__]
    used: dict[str, Any] = {}
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        for name in (module.keys() & code.co_names) - used.keys():
            used[name] = value = module[name]
            if isinstance(value, types.FunctionType) and value.__globals__ is module:
                pending.append(value.__code__)
    return {f"global {name}": value for name, value in used.items()}


def _iter_bound_values(function: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        arguments = (*enumerate(function.args), *function.keywords.items())
        yield from ((f"{prefix}argument {name}", value) for name, value in arguments)
        yield f"{prefix}names", [name for name, _ in arguments]
        yield from _iter_bound_values(function.func, f"{prefix}.")
    elif isinstance(function, types.FunctionType):
        yield f"{prefix}code", (function.__code__, function.__defaults__, function.__kwdefaults__)
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            yield f"{prefix}variable {name}", cell.cell_contents
    else:
        owner = getattr(function, "__self__", function)
        attributes = getattr(owner, "__dict__", {}).items()
        yield from ((f"{prefix}attribute {name}", value) for name, value in attributes)
        yield f"{prefix}code", getattr(function, "__func__", type(function).__call__)


def _describe_value(value: Any, files: dict[str, str], ancestors: tuple[Any, ...]) -> Any:
    """Return `value` as serializable data, or its type name. Add the paths in it to `files`."""
    if any(value is ancestor for ancestor in ancestors):
        return None
    describe = functools.partial(_describe_value, files=files, ancestors=(*ancestors, value))
    if isinstance(value, str | os.PathLike):
        value = os.fsdecode(value)
        if len(value) < _MAX_PATH_LENGTH and os.path.isfile(value):
            status = os.stat(value)
            files[_FILE_PREFIX + value] = f"{status.st_size} {status.st_mtime_ns}"
        return value
    if isinstance(value, functools.partial | types.FunctionType):
        return describe(list(_iter_bound_values(value)))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_exceptiontable, value.co_names, describe(value.co_consts)]
    if isinstance(value, list | tuple | dict):
        return [describe(item) for item in (value.items() if isinstance(value, dict) else value)]
    try:
        return fingerprint(repr(value) if isinstance(value, range | slice) else value)
    except TypeError:
        return type(value).__qualname__
