"""The stored form of a fit, and the vocabularies of transforms that were saved as SavedModels."""

import contextlib
import gzip
import json
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import xxhash

from spanwise.core import ConfigError, DataError, Location, PathLike, resolve_location
from spanwise.core.fs.commit import WORK_NAME, get_top_name, list_committed_files, open_commit
from spanwise.preprocess._recipes.recipe import Recipe
from spanwise.preprocess._steps.vocabulary import Vocabulary
from spanwise.preprocess.program import Program, decode_program, encode_parameter, encode_program

FORMAT_VERSION = 1
METADATA_FILE = "spanwise_preprocess.json"
ONNX_FILE = "transform.onnx"
_PARAMETERS_FILE = "parameters.arrow"
_SAVED_MODEL_METADATA_FILE = "spanwise_transform.json"
_METADATA_FILES = (_SAVED_MODEL_METADATA_FILE, METADATA_FILE)
_SAVED_MODEL_ENTRIES = ("transform_fn", "metadata", "transformed_metadata")
_ENTRIES = {
    METADATA_FILE: (_PARAMETERS_FILE, ONNX_FILE),
    _SAVED_MODEL_METADATA_FILE: _SAVED_MODEL_ENTRIES,
    ".spanwise_transform.unfinished": _SAVED_MODEL_ENTRIES,  # An interrupted save of release 0.1.0.
}
"""For each marker file, the other entries of its directory that a new fit makes obsolete."""
_RECORD_HEADER_BYTES, _RECORD_FOOTER_BYTES = 12, 4


@dataclass(frozen=True)
class FitState:
    """Everything that a fit consists of."""

    recipe: Recipe
    column_names: list[str]
    """All columns of the fitted data, including those that the recipe does not read."""
    program: Program
    """Unresolved: it serves both training rows and other rows."""
    inverses: Program
    vocabularies: dict[str, Vocabulary]
    sources: dict[str, list[str]]
    """The inputs of each output, including outputs that were concatenated into another."""
    matrix_columns: dict[str, list[str]]
    reports: list[dict[str, Any]]


def _compute_checksum(content: bytes) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}"


def serialize_state(state: FitState) -> dict[str, bytes]:
    """Return the content of each file, with the metadata file last."""
    arrays: list[pa.Array] = []
    document = {
        "format_version": FORMAT_VERSION,
        # As text, because JSON has no infinity, which an option such as `max` may be.
        "recipe": json.dumps(state.recipe.to_json(), ensure_ascii=False),
        "column_names": state.column_names,
        "sources": state.sources,
        "matrix_columns": state.matrix_columns,
        "values": state.reports,
        "program": encode_program(state.program, arrays),
        "inverses": encode_program(state.inverses, arrays),
        "vocabularies": {
            name: {
                "tokens": encode_parameter(vocabulary.tokens, arrays),
                "oov_start": vocabulary.oov_start,
                "oov_count": vocabulary.oov_count,
            }
            for name, vocabulary in state.vocabularies.items()
        },
    }
    columns = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in arrays]
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    parameters = sink.getvalue().to_pybytes()
    document["checksums"] = {_PARAMETERS_FILE: _compute_checksum(parameters)}
    document["checksum"] = _compute_checksum(json.dumps(document).encode())
    metadata = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    return {_PARAMETERS_FILE: parameters, METADATA_FILE: metadata.encode()}


def write_fit_files(files: Mapping[str, bytes], path: PathLike) -> None:
    """Atomically replace any fit in the directory `path`, and its exports, with `files`.

    Raises:
        ConfigError: If `path` is a file, or `files` would replace one that is not of a fit.
    """
    directory = resolve_location(path)
    if directory.get_info().is_file:
        raise ConfigError(f"{directory} is a file; a fit is saved as a directory")
    with open_commit(directory) as commit:
        existing = {child.base_name for child in directory.list_children()} - {WORK_NAME}
        markers = existing & _ENTRIES.keys()
        owned = markers.union(*(_ENTRIES[marker] for marker in markers))
        if clashes := (existing - owned).intersection(map(get_top_name, files)):
            raise ConfigError(f"{directory} has {min(clashes)}, which Spanwise did not write")
        for name, content in files.items():
            resolve_location(commit.staging_directory / name).write_bytes(content)
        commit.is_shared = not existing <= owned
        commit.publish(list(_METADATA_FILES), replace=existing & owned)


def _list_files(directory: Location) -> dict[str, Location]:
    return list_committed_files(directory) if directory.is_directory() else {}


def is_saved_fit(directory: PathLike) -> bool:
    """Return whether `directory` has a fit that `load_vocabularies` can read."""
    return not _list_files(resolve_location(directory)).keys().isdisjoint(_METADATA_FILES)


@contextlib.contextmanager
def _open_metadata(file: Location) -> Iterator[dict[str, Any]]:
    """Yield the parsed file, and report any malformed content as a `DataError`."""
    try:
        document = json.loads(file.read_bytes())
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"format_version {version} needs a newer Spanwise")
        yield document
    except (LookupError, TypeError, ValueError, EOFError, OSError, zlib.error) as error:
        raise DataError(f"{file} cannot be read: {error}") from error


def _read_verified(files: Mapping[str, Location], name: str, document: Mapping[str, Any]) -> bytes:
    if name not in files:
        raise ValueError(f"{name} does not exist")
    content = files[name].read_bytes()
    if _compute_checksum(content) != document["checksums"][name]:
        raise ValueError(f"{name} does not match its checksum")
    return content


def read_state(directory: Location) -> FitState:
    files = _list_files(directory)
    if files.keys().isdisjoint(_METADATA_FILES):
        raise DataError(f"{directory} has no saved fit: {METADATA_FILE} does not exist")
    if METADATA_FILE not in files:
        raise DataError(
            f"{directory} has a SavedModel and no {METADATA_FILE}; open it with "
            "spanwise.transform.load, or pass it to `fit` as `previous` to keep its ids"
        )
    with _open_metadata(files[METADATA_FILE]) as document:
        if document.pop("checksum") != _compute_checksum(json.dumps(document).encode()):
            raise ValueError("it does not match its checksum")
        table = pa.ipc.open_file(_read_verified(files, _PARAMETERS_FILE, document)).read_all()
        table.validate(full=True)
        arrays = [column[0].values for column in table.columns]
        return FitState(
            recipe=Recipe(**json.loads(document["recipe"])),
            column_names=document["column_names"],
            program=decode_program(document["program"], arrays),
            inverses=decode_program(document["inverses"], arrays),
            vocabularies={
                name: Vocabulary(arrays[v["tokens"]["array"]], v["oov_start"], v["oov_count"])
                for name, v in document["vocabularies"].items()
            },
            sources=document["sources"],
            matrix_columns=document["matrix_columns"],
            reports=document["values"],
        )


def load_vocabularies(
    directory: PathLike, *, excluded_columns: Collection[str] = ()
) -> dict[str, Vocabulary]:
    """Return the vocabularies that `FittedRecipe.save` or `spanwise.transform` saved, by name.

    Those that were fitted on any of `excluded_columns` are omitted.
    Raises:
        DataError: If `directory` has neither, or a file is damaged.
    """
    location = resolve_location(directory)
    files = _list_files(location)

    def is_excluded(input_names: Sequence[str]) -> bool:
        prefixes = tuple(f"{column}/" for column in excluded_columns)
        return any(f"{name}/".startswith(prefixes) for name in input_names)

    if METADATA_FILE in files or _SAVED_MODEL_METADATA_FILE not in files:
        state = read_state(location)
        return {n: v for n, v in state.vocabularies.items() if not is_excluded(state.sources[n])}
    vocabularies = {}
    with _open_metadata(files[_SAVED_MODEL_METADATA_FILE]) as document:
        analyzers = (entry for entry in document["values"] if is_excluded(entry["columns"]))
        excluded_files = {entry["values"].get("file") for entry in analyzers}
        for entry in document["vocabularies"].values():
            if entry["file"] in excluded_files:
                continue
            content = _read_verified(files, f"transform_fn/assets/{entry['file']}", document)
            is_tfrecord = entry["file"].endswith(".tfrecord.gz")
            tokens = _split_records(content) if is_tfrecord else content.split(b"\n")[:-1]
            if entry["has_frequencies"]:
                tokens = [token.partition(b" ")[2] for token in tokens]
            # The OOV ids follow the last token, so their number constrains no later fit.
            array = pa.array(tokens, pa.large_binary())
            vocabularies[entry["lineage"]] = Vocabulary(array, len(array), 1)
    return vocabularies


def _split_records(compressed: bytes) -> list[bytes]:
    """Return the records of a gzipped TFRecord file whose checksum has been verified."""
    content, records, offset = gzip.decompress(compressed), [], 0
    while offset < len(content):
        start = offset + _RECORD_HEADER_BYTES
        stop = start + int.from_bytes(content[offset : offset + 8], "little")
        records.append(content[start:stop])
        offset = stop + _RECORD_FOOTER_BYTES
    return records
