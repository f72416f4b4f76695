"""The step that writes a source as one file of another format."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import platformdirs
import pyarrow as pa

from spanwise import core, tfrecord_io
from spanwise.core.arrow.batches import decode_dictionary_fields
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.manifest import compute_file_entry, encode_json
from spanwise.pipeline._run import Run, Step
from spanwise.pipeline.steps._text_formats import (
    format_csv_header,
    format_csv_rows,
    format_json_rows,
)

_FORMATS_BY_SUFFIX = {
    "tfrecord": "tfrecord",
    "tfrecords": "tfrecord",
    "tfrec": "tfrecord",
    "parquet": "parquet",
    "arrow": "arrow",
    "feather": "arrow",
    "csv": "csv",
    "jsonl": "json",
    "ndjson": "json",
}


@dataclass(frozen=True, kw_only=True)
class Convert(Step):
    """Writes all rows, in order, to the file `output`, in the format that its suffix names."""

    output: str
    float64: Literal["auto", "round", "exact"] = "auto"

    rereads_source = True

    def __post_init__(self) -> None:
        self._detect_format()

    def _detect_format(self) -> str:
        name = core.resolve_location(self.output).name.lower()
        uncompressed_name = name.removesuffix(".gz").removesuffix(".zz").removesuffix(".zlib")
        file_format = _FORMATS_BY_SUFFIX.get(
            uncompressed_name.rpartition(".")[2] if "." in uncompressed_name else ""
        )
        compression_suffix = name.removeprefix(uncompressed_name)
        is_text = file_format in ("csv", "json")
        is_supported = file_format == "tfrecord" or compression_suffix in ("", ".gz" * is_text)
        if file_format is None or not is_supported:
            raise core.ConfigError(
                f"output={self.output} must be a file that ends in .tfrecord, .tfrecord.gz, "
                ".tfrecord.zlib, .parquet, .arrow, .csv, .csv.gz, .jsonl or .jsonl.gz"
            )
        return file_format

    def run(self, run: Run) -> None:
        target = core.resolve_location(self.output)
        if isinstance(run.input, Input):
            run.input.check_disjoint(target)
        with _stage_owned_file(target) as staged:
            source = run.settled()
            if self._detect_format() == "tfrecord":
                self._write_records(run, source, staged)
            elif self._detect_format() in ("csv", "json"):
                self._write_text(source, staged)
            else:
                self._write_table(source, staged)
        run.facts["Wrote"] = str(target)
        for row in run.set_aside[:5]:
            core.report_notice(f"Skipped in {row['file']}: {row['reason']}")

    def _write_records(self, run: Run, source: core.SettledSource, target: core.Location) -> None:
        float64 = "check" if self.float64 == "auto" else self.float64
        # One file has one writer, so this runs locally on any runner.
        runner = core.LocalRunner(run.runner.workers)
        tfrecord_io.write_table(source, target, float64=float64, runner=runner)

    def _write_text(self, source: core.SettledSource, target: core.Location) -> None:
        is_csv = self._detect_format() == "csv"
        if is_csv and not len(source.schema):
            raise core.DataError(f"the source has no columns, so {self.output} cannot be written")
        format_rows = format_csv_rows if is_csv else format_json_rows
        compression = "gzip" if target.name.lower().endswith(".gz") else None
        with target.create() as file, pa.output_stream(file, compression) as stream:
            if is_csv:
                stream.write(format_csv_header(source.schema))
            for lines in core.LocalRunner().stream(format_rows, source.batches()):
                stream.write(lines)

    def _write_table(self, source: core.SettledSource, target: core.Location) -> None:
        from pyarrow import parquet

        is_parquet = self._detect_format() == "parquet"
        writer_class = parquet.ParquetWriter if is_parquet else pa.ipc.new_file
        schema = source.schema if is_parquet else _choose_ipc_schema(source)
        with target.create() as stream, writer_class(stream, schema) as writer:
            for batch in source.to_reader():
                writer.write_batch(core.conform_batch(batch, schema))


def _choose_ipc_schema(source: core.SettledSource) -> pa.Schema:
    """Return the source's schema, with its dictionaries decoded if they change between batches."""
    decoded = decode_dictionary_fields(source.schema)
    if decoded != source.schema:
        try:
            with pa.ipc.new_file(pa.MockOutputStream(), source.schema) as writer:
                for batch in source.to_reader():
                    writer.write_batch(batch)
        except pa.ArrowInvalid:
            return decoded
    return source.schema


@contextlib.contextmanager
def _stage_owned_file(target: core.Location) -> Iterator[core.Location]:
    """Yield the location to write, and then move that file to `target`.

    `target` may exist only if a conversion wrote it. A single file has no `run.json`, so its
    checksum is recorded in the user's state directory.
    """
    record_directory = core.resolve_location(platformdirs.user_state_path("spanwise") / "converted")
    record_file = record_directory / core.fingerprint(str(target))
    previous_entry = b""
    if target.exists():
        previous_entry = b"" if target.is_directory() else encode_json(compute_file_entry(target))
        if not (
            previous_entry and record_file.exists() and previous_entry in record_file.read_bytes()
        ):
            raise core.ConfigError(
                f"output {target} exists, and is not a previous conversion; "
                "remove it or choose another"
            )
    with contextlib.ExitStack() as stack:
        staged = target
        if target.is_local:
            staged = stack.enter_context(core.LocalRunner(scratch=target.parent).scratch())
            staged /= target.name
        yield staged
        # Record both checksums, since a kill may leave either file in place.
        with contextlib.suppress(OSError):
            record_file.write_bytes(previous_entry + encode_json(compute_file_entry(staged)))
        if staged != target:
            os.replace(staged.path, target.path)
