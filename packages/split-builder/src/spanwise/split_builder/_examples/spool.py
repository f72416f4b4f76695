"""Spooling of keyed Python examples as Arrow chunks, until their features can be inferred."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.core import DataError, Location, deserialize_value, serialize_value
from spanwise.core.arrow.batches import concat_batches
from spanwise.core.sorting import KEY, Keys, SpillManager
from spanwise.split_builder._examples.buffer import ExampleBuffer, ExampleTypeError
from spanwise.split_builder._features.base import Feature, FeatureValueError

_PAIR_TYPES = (tuple, list)
_MAX_BATCH_ROWS = 2048
_MAX_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class KeyedExamples:
    """A batch of examples with their keys."""

    batch: pa.RecordBatch
    keys: pa.Array
    """The keys as bytes. An integer key is its decimal representation."""
    digests: Keys
    """TFDS's hash of each key."""

    def format_key(self, row: int) -> str:
        return repr(self.keys[row].as_py().decode(errors="backslashreplace"))


@dataclass
class Chunk:
    """Consecutive examples, in memory or in a file."""

    content: KeyedExamples | Location | None
    """None once it has been released."""
    row_count: int
    schema: pa.Schema
    key_types: list[str]
    """`integer`, `text` or both."""
    memory_bytes: int = 0
    """The bytes of the memory budget that the chunk reserves."""

    def load(self) -> KeyedExamples:
        assert self.content is not None
        if isinstance(self.content, KeyedExamples):
            return self.content
        with self.content.open() as file:
            return KeyedExamples(*deserialize_value(core.read_view(file, 0, file.size())))

    def release(self, spill: SpillManager) -> None:
        self.content = None
        spill.release_memory(self.memory_bytes)


def save_index(file: Location, chunks: Iterable[Chunk]) -> None:
    """Write the list of `chunks`, whose files are siblings of `file`. This commits them."""
    entries = [
        (chunk.content.name, chunk.row_count, chunk.schema, chunk.key_types)
        for chunk in chunks
        if isinstance(chunk.content, Location)
    ]
    file.write_bytes(serialize_value(entries))


def load_index(file: Location) -> list[Chunk]:
    entries = deserialize_value(file.read_bytes())
    return [Chunk(file.parent / name, *metadata) for name, *metadata in entries]


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return the union of the columns of `schemas`, with types promoted to fit all values."""
    distinct = [schema.remove_metadata() for schema, _ in itertools.groupby(schemas)]
    if len(distinct) <= 1:
        return distinct[0] if distinct else pa.schema([])
    try:
        return pa.unify_schemas(distinct, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"a feature has types that cannot share a column: {error}") from error


class Spooler:
    """Converts examples to chunks. Call `extend`, then `finish`.

    A chunk stays in memory if the budget of `spill` allows. Otherwise it is written to a file whose
    path starts with `prefix`. `check_keys` receives the key types so far, to reject them early.
    """

    def __init__(
        self,
        split: str,
        declared: Mapping[str, Feature],
        prefix: Location,
        spill: SpillManager | None,
        first_key: int = 0,
        check_keys: Callable[[set[str]], object] | None = None,
    ) -> None:
        self._split, self._declared, self._prefix, self._spill = split, declared, prefix, spill
        self._keys: list[Any] = []
        self._buffer = ExampleBuffer(declared)
        self._key_types: set[str] = set()
        self._batch_rows, self._next_key, self._check_keys = 1, first_key, check_keys
        self._chunk_bytes = min(_MAX_CHUNK_BYTES, spill.chunk_bytes) if spill else _MAX_CHUNK_BYTES
        self._schema = pa.schema([])
        self._pending: list[KeyedExamples] = []
        self._pending_bytes = 0
        self._chunks: list[Chunk] = []

    def extend(self, items: Iterable[Any]) -> None:
        """Add `(key, example)` pairs. Bare examples are numbered from `first_key`."""
        keys, add = self._keys, self._buffer.add
        for item in items:
            if isinstance(item, _PAIR_TYPES) and len(item) == 2:
                key, example = item
            else:
                key, example = self._next_key + len(keys), item
            try:
                add(example)
            except FeatureValueError as error:
                raise self._make_encoding_error(key, error) from None
            except ExampleTypeError as error:
                raise DataError(
                    f"split {self._split!r} must yield (key, dict) pairs or dicts, but {error}"
                ) from error
            keys.append(key)
            if len(keys) >= self._batch_rows:
                self._convert_buffer()

    def finish(self) -> list[Chunk]:
        self._convert_buffer()
        self._flush_chunk()
        return self._chunks

    def _convert_buffer(self) -> None:
        if not (count := len(self._keys)):
            return
        core.check_cancelled()
        keys, digests = self._hash_keys()
        try:
            batch, self._schema = self._to_batch(count)
        except FeatureValueError:
            row, error = core.find_first_failure(count, self._to_batch, FeatureValueError)
            raise self._make_encoding_error(self._keys[row], error) from None
        self._pending.append(KeyedExamples(batch, keys, digests))
        size = batch.get_total_buffer_size() + keys.nbytes + digests.nbytes
        self._pending_bytes += size
        self._next_key += count
        self._batch_rows = min(self._chunk_bytes * count // size + 1, 8 * count, _MAX_BATCH_ROWS)
        self._keys.clear()
        self._buffer.clear()
        # Flush a nearly full chunk, to avoid the copy that concatenating another batch needs.
        if self._pending_bytes >= self._chunk_bytes * 3 // 4:
            self._flush_chunk()

    def _make_encoding_error(self, key: Any, cause: Exception) -> DataError:
        example = f"the example with key {key!r} in split {self._split!r}"
        return DataError(f"cannot encode {example}: {cause}")

    def _to_batch(self, count: int) -> tuple[pa.RecordBatch, pa.Schema]:
        """Return the first `count` buffered examples, and the schema of all examples so far."""
        columns = self._buffer.to_columns(count)
        for name, feature in self._declared.items():
            stored = feature.encode(columns[name] if name in columns else pa.nulls(count), name)
            columns[name] = feature.decode(stored, name, feature.arrow_type)
        batch = pa.record_batch(columns) if columns else core.make_columnless_batch(count)
        if batch.schema == self._schema:
            return batch, self._schema
        fields = dict(zip(self._schema.names, self._schema, strict=True))
        for field in batch.schema:
            if fields.setdefault(field.name, field) != field:
                fields[field.name] = _promote_field(fields[field.name], field)
        return batch, pa.schema(fields.values())

    def _hash_keys(self) -> tuple[pa.Array, Keys]:
        """Return the keys and TFDS's digests: MD5 of split name and key, with `/` for backslash."""
        types = set(map(type, self._keys))
        if np.ndarray in types:  # TFDS accepts an array of one value, such as a parsed tensor.
            self._keys[:] = [k.item() if getattr(k, "size", 0) == 1 else k for k in self._keys]
            types = set(map(type, self._keys))
        self._key_types |= {"integer" if issubclass(t, int | np.integer) else "text" for t in types}
        if self._check_keys:
            self._check_keys(self._key_types)
        if types == {int}:
            encoded = hashed = [b"%d" % key for key in self._keys]
        else:
            encoded = list(map(self._encode_key, self._keys))
            pairs = zip(self._keys, encoded, strict=True)
            hashed = [b.replace(b"\\", b"/") if isinstance(k, str) else b for k, b in pairs]
        salted, digests = hashlib.md5(self._split.encode(), usedforsecurity=False), bytearray()
        for key in hashed:
            md5 = salted.copy()
            md5.update(key)
            digests += md5.digest()
        return pa.array(encoded, pa.binary()), np.frombuffer(digests, KEY)

    def _encode_key(self, key: Any) -> bytes:
        if isinstance(key, str | int | np.integer):
            return str(key).encode(errors="surrogateescape")
        if isinstance(key, bytes):
            return key
        raise DataError(f"split {self._split!r}: a key must be an int, str or bytes, not {key!r}")

    def _flush_chunk(self) -> None:
        if not self._pending:
            return
        try:
            batches = [core.conform_batch(entry.batch, self._schema) for entry in self._pending]
        except pa.ArrowException as error:
            raise DataError(
                f"split {self._split!r}: values from key {self._pending[0].format_key(0)} on "
                f"cannot be cast to the common type: {error}"
            ) from error
        batch = concat_batches(batches)
        keys = pa.concat_arrays([examples.keys for examples in self._pending])
        digests = np.concatenate([examples.digests for examples in self._pending])
        examples = KeyedExamples(batch, keys, digests)
        chunk = Chunk(examples, len(keys), self._schema, sorted(self._key_types))
        if self._spill and self._spill.reserve_memory(self._pending_bytes):
            chunk.memory_bytes = self._pending_bytes
        else:
            chunk.content = self._prefix.with_path(f"{self._prefix.path}-{len(self._chunks)}")
            chunk.content.write_bytes(serialize_value((batch, keys, digests)))
        self._chunks.append(chunk)
        self._pending, self._pending_bytes = [], 0


def _promote_field(previous: pa.Field, field: pa.Field) -> pa.Field:
    try:
        return unify_schemas([pa.schema([previous]), pa.schema([field])]).field(0)
    except DataError:
        reason = f"is {field.type} here, but {previous.type} in previous examples"
        raise FeatureValueError(field.name, reason) from None
