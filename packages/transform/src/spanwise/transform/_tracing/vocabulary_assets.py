"""Vocabularies as asset files and lookup tables."""

import codecs
import functools
import gzip
import re
import weakref
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from spanwise import preprocess
from spanwise.core import ConfigError, DataError, fingerprint
from spanwise.transform._graph.bindings import AssetPath
from spanwise.transform._graph.temp_directory import TempDirectory, write_temp_directory
from spanwise.transform._specs.host_tensors import arrow_to_tensor, join_bytes
from spanwise.transform._specs.metadata import VocabularyMetadata

NOT_FOUND = -1
RECORDS_SUFFIX = ".tfrecord.gz"
ESCAPED_SPACE = "__SPACE__"
_MAX_STEM_LENGTH = 60
_GZIP_MAGIC = b"\x1f\x8b"

type PreviousVocabularies = Mapping[str, preprocess.Vocabulary]
"""The vocabularies whose ids a fit preserves, by lineage."""


@dataclass(frozen=True)
class VocabularyName:
    """The identifiers of a vocabulary."""

    key: str
    """The argument of `vocabulary_by_name`."""
    stem: str
    """The file name without a suffix."""
    lineage: str
    """Identifies the vocabulary across fits, independently of its position in the function."""


class VocabularyRegistry:
    """Assigns unique vocabulary names in one trace, and looks up previous tokens."""

    def __init__(self, previous: PreviousVocabularies) -> None:
        self._previous = previous
        self._keys: set[str] = set()
        self._stems: set[str] = set()
        self._unnamed_counts: Counter[str] = Counter()

    def get_previous_tokens(self, lineage: str, dtype: tf.DType) -> pa.Array | None:
        """Return the previous tokens of `lineage` in id order, if they are valid for `dtype`."""
        if lineage not in self._previous:
            return None
        tokens = list_tokens_by_id(self._previous[lineage], dtype)
        try:
            return tokens if encode_tokens(decode_tokens(tokens, dtype)).equals(tokens) else None
        except pa.ArrowInvalid:
            return None

    def register_name(
        self, explicit_name: str | None, default_name: str, role: str
    ) -> VocabularyName:
        """Reserve a name. `role` distinguishes unnamed vocabularies by their source features."""
        key = explicit_name or sanitize_stem(default_name)
        if key in self._keys:
            raise ConfigError(f"two vocabularies are named {key!r}; give each its own name")
        base_stem = sanitize_stem(key)[:_MAX_STEM_LENGTH] or "vocabulary"
        stem, attempt = base_stem, 1
        # Some filesystems are case-insensitive.
        while stem.casefold() in self._stems:
            stem, attempt = f"{base_stem}_{attempt}", attempt + 1
        self._keys.add(key)
        self._stems.add(stem.casefold())
        self._unnamed_counts[role] += not explicit_name
        return VocabularyName(key, stem, explicit_name or f"{role} #{self._unnamed_counts[role]}")


def sanitize_stem(name: str) -> str:
    """Return the file name that tf.Transform gives the vocabulary `name`."""
    return re.sub(r"[\s-]+", "-", re.sub(r"[^\w\s-]", "_", name).strip())


class Vocabulary:
    """Tokens in id order, as bytes. Integers are stored as decimal text.

    A text vocabulary is stored as a TFRecord if a line cannot hold one of its tokens: a reserved
    token, a key, a token of a recipe or a token of a previous fit.
    """

    def __init__(
        self,
        name: VocabularyName,
        tokens: pa.Array,
        dtype: tf.DType,
        frequencies: pa.Array | None = None,
        file_format: str = "text",
    ) -> None:
        self.name, self.tokens, self.dtype = name, tokens.cast(pa.large_binary()), dtype
        self._frequencies, self._file_format = frequencies, file_format
        self._directory = TempDirectory()
        self._is_text = file_format == "text" and not self._find_unwritable().true_count
        self.filename = name.stem + ("" if self._is_text else RECORDS_SUFFIX)

    def get_metadata(self) -> VocabularyMetadata:
        has_frequencies = self._frequencies is not None
        return VocabularyMetadata(
            self.filename, len(self.tokens), self.dtype.name, has_frequencies, self.name.lineage
        )

    @functools.cached_property
    def identity(self) -> str:
        return fingerprint(self.tokens, self._frequencies, self.dtype.name, self._file_format)

    @functools.cached_property
    def asset(self) -> tf.saved_model.Asset:
        """The file that stores every token."""
        return self._write_asset(self.filename, self._prepend_frequencies(self.tokens))

    @functools.cached_property
    def formatted_asset(self) -> tf.saved_model.Asset:
        """The file in the requested format, which the function's own ops read.

        A text file has `<id:ID>` in place of each token that a line cannot hold. An empty
        vocabulary has one placeholder, because a table cannot be initialized from an empty file.
        """
        if not len(self.tokens):
            token = "<id:0>" if self.dtype == tf.string else str(self.dtype.min)
            entry = token if self._frequencies is None else f"0 {token}"
            return self._write_asset(f"empty.{self.filename}", pa.array([entry], self.tokens.type))
        if self._is_text or self._file_format != "text":
            return self.asset
        mask = self._find_unwritable()
        placeholders = [f"<id:{index}>" for index in pc.indices_nonzero(mask).to_pylist()]
        tokens = pc.replace_with_mask(self.tokens, mask, pa.array(placeholders, self.tokens.type))
        return self._write_asset(self.name.stem, self._prepend_frequencies(tokens))

    def _find_unwritable(self) -> pa.BooleanArray:
        return find_unwritable_tokens(self.tokens, allow_empty=self._frequencies is not None)

    def _prepend_frequencies(self, tokens: pa.Array) -> pa.Array:
        if self._frequencies is None:
            return tokens
        counts = self._frequencies.cast(pa.large_string()).cast(pa.large_binary())
        return _join_elementwise(counts, tokens, b" ")

    def _write_asset(self, filename: str, entries: pa.Array) -> tf.saved_model.Asset:
        path = self._directory.path / filename
        with tf.init_scope():
            if not filename.endswith(RECORDS_SUFFIX):
                lines = _join_elementwise(entries, pa.scalar(b"", entries.type), b"\n")
                path.write_bytes(join_bytes(lines)[0])
            else:
                with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
                    for entry in entries.to_pylist():
                        writer.write(entry)
            return tf.saved_model.Asset(str(path))

    @functools.cached_property
    def table(self) -> tf.lookup.StaticHashTable:
        with tf.init_scope():
            table = tf.lookup.StaticHashTable(self._create_initializer(), NOT_FOUND)
        # TensorFlow keeps a named table until the process ends.
        weakref.finalize(table, _destroy_table, table.resource_handle).atexit = False
        return table

    def _create_initializer(self) -> Any:
        if not len(self.tokens):
            # A table initializer requires at least one key.
            keys, ids = tf.zeros([1], self.dtype), np.array([NOT_FOUND], np.int64)
        elif self._is_text and self._frequencies is None:
            token, line = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
            return tf.lookup.TextFileInitializer(self.asset, self.dtype, token, tf.int64, line)
        else:
            keys, ids = make_token_tensor(self.tokens, self.dtype), np.arange(len(self.tokens))
        return tf.lookup.KeyValueTensorInitializer(keys, ids, value_dtype=tf.int64)


def decode_tokens(tokens: pa.Array, dtype: tf.DType) -> pa.Array:
    """Invert `encode_tokens`."""
    return tokens if dtype == tf.string else tokens.cast(pa.large_string()).cast(pa.int64())


def list_tokens_by_id(vocabulary: preprocess.Vocabulary, dtype: tf.DType) -> pa.Array:
    """Return the tokens in id order, with a placeholder for each OOV id that precedes a token."""
    tokens, start = vocabulary.tokens, vocabulary.oov_start
    oov_ids = range(start, start + vocabulary.oov_count * (start < len(tokens)))
    placeholders = [f"<oov:{i}>" if dtype == tf.string else str(dtype.min + i) for i in oov_ids]
    return pa.concat_arrays([tokens[:start], pa.array(placeholders, tokens.type), tokens[start:]])


def make_token_tensor(tokens: pa.Array, dtype: tf.DType) -> tf.Tensor:
    return arrow_to_tensor(decode_tokens(tokens, dtype))


def encode_tokens(values: pa.Array) -> pa.Array:
    """Return strings or integers as `large_binary` tokens."""
    text = values.cast(pa.large_string()) if pa.types.is_integer(values.type) else values
    return text.cast(pa.large_binary())


def _destroy_table(handle: tf.Tensor) -> None:
    # A finalizer may run during a save, where init_scope does not enter eager mode.
    with tf.__internal__.eager_context.eager_mode():
        tf.raw_ops.DestroyResourceOp(resource=handle)


def _join_elementwise(left: Any, right: Any, separator: bytes) -> pa.Array:
    return pc.binary_join_element_wise(left, right, pa.scalar(separator, pa.large_binary()))


def find_unwritable_tokens(tokens: pa.Array, *, allow_empty: bool = False) -> pa.BooleanArray:
    """Return a mask of the tokens that a text file cannot hold.

    TensorFlow's reader splits lines at LF, drops CR and rejects an empty line.
    """
    content, offsets = join_bytes(tokens)
    mask = pa.array((np.diff(offsets) == 0) & (not allow_empty))
    has_line_break = b"\n" in content or b"\r" in content
    return pc.or_(mask, pc.match_substring_regex(tokens, r"[\n\r]")) if has_line_break else mask


def read_entries(path: str, *, is_records: bool) -> list[bytes]:
    """Return the lines or records of a vocabulary file."""
    content = Path(path).read_bytes()
    if not is_records:
        return content.splitlines()
    try:
        # TensorFlow reads a truncated file without an error.
        gzip.decompress(content)
        with tf.init_scope():
            batches = tf.data.TFRecordDataset(path, "GZIP").batch(1 << 16)
            return [entry for batch in batches.as_numpy_iterator() for entry in batch]
    except (EOFError, gzip.BadGzipFile, zlib.error, tf.errors.DataLossError) as error:
        raise DataError(
            f"the vocabulary {path} is not a complete gzipped TFRecord: {error}"
        ) from error


def parse_asset(filename: str, content: bytes) -> list[bytes]:
    """Return the lines or records in the `content` of the asset `filename`."""
    directory = write_temp_directory({filename: content})
    return read_entries(
        str(directory.path / filename), is_records=filename.endswith(RECORDS_SUFFIX)
    )


def read_user_tokens(path: str, file_format: str, dtype: tf.DType) -> pa.Array:
    """Return the validated tokens of a user-provided vocabulary file."""
    is_records = file_format == "tfrecord_gzip" or path.endswith(RECORDS_SUFFIX)
    entries = read_entries(path, is_records=is_records)
    if entries and not is_records:
        if entries[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, _GZIP_MAGIC)):
            raise DataError(f"the vocabulary {path} is UTF-16 or compressed; save it as UTF-8 text")
        entries[0] = entries[0].removeprefix(codecs.BOM_UTF8)
        while entries and not entries[-1]:
            entries.pop()
    tokens = pa.array(entries, pa.large_binary())
    try:
        tokens = encode_tokens(decode_tokens(tokens, dtype))
    except pa.ArrowInvalid as error:
        raise DataError(f"the vocabulary {path} is applied to integers: {error}") from error
    if not len(tokens) or len(tokens.unique()) < len(tokens):
        raise ConfigError(f"the vocabulary {path} is empty or holds a token twice")
    return tokens


@dataclass(frozen=True)
class VocabularyPath(AssetPath):
    vocabulary: Vocabulary

    def get_tensor(self) -> tf.Tensor:
        return self.owner.asset_path

    @property
    def identity(self) -> str:
        return self.vocabulary.identity

    @property
    def owner(self) -> Any:
        return self.vocabulary.formatted_asset


class VocabularyTable(VocabularyPath):
    def get_tensor(self) -> tf.Tensor:
        return self.owner.resource_handle

    @property
    def owner(self) -> Any:
        return self.vocabulary.table
