"""The Beam transform that spools a PCollection of examples to files for `SplitBuilder`."""

import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from spanwise.core import DataError, Location, import_extra
from spanwise.split_builder._examples.spool import Spooler, save_index
from spanwise.split_builder._features.base import Feature

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_extra("apache_beam", extra="beam", feature="Building a split with Beam")


def create_pipeline(runner: Any, options: Any) -> Any:
    """Return a pipeline. `options` is Beam's object, a list of flags or a dict."""
    options_type = beam.options.pipeline_options.PipelineOptions
    if isinstance(options, Mapping):
        options = options_type([], **options)
    elif not isinstance(options, options_type):
        options = options_type(list(options or ()))
    configured_runner = options.view_as(beam.options.pipeline_options.StandardOptions).runner
    # Beam's own default would try to download a runner.
    return beam.Pipeline(runner or configured_runner or "FnApiRunner", options)


class SpoolExamples(beam.PTransform):  # type: ignore[misc]
    """Writes `(key, example)` pairs as chunks, and then lists those in `index_file`.

    Only committed chunks are listed, so the files of a retried bundle are ignored.
    """

    def __init__(self, split: str, declared: Mapping[str, Feature], index_file: Location) -> None:
        super().__init__()
        self._arguments = split, declared, index_file

    def expand(self, examples: Any) -> Any:
        index_file = self._arguments[2]
        return (
            examples
            | beam.WindowInto(beam.window.GlobalWindows())
            | beam.ParDo(_SpoolFn(*self._arguments))
            | beam.combiners.ToList()
            | beam.Map(lambda chunks: save_index(index_file, chunks))
        )


class _SpoolFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, split: str, declared: Mapping[str, Feature], index_file: Location) -> None:
        self._split, self._declared, self._index_file = split, declared, index_file

    def start_bundle(self) -> None:
        prefix = self._index_file.parent / uuid.uuid4().hex
        self._spooler = Spooler(self._split, self._declared, prefix, None)

    def process(self, element: Any) -> None:
        if isinstance(element, Mapping):
            raise DataError(f"split {self._split!r}: on Beam, elements must be (key, dict) pairs")
        self._spooler.extend([element])

    def finish_bundle(self) -> Iterator[Any]:
        for chunk in self._spooler.finish():
            yield beam.window.GlobalWindows.windowed_value(chunk)
