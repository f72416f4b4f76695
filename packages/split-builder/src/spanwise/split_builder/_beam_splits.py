"""The Beam splits of a builder, and the pipeline that they share. Beam is imported on first use."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spanwise.core import ConfigError, Location
from spanwise.split_builder._examples.spool import Chunk, load_index
from spanwise.split_builder._features.base import Feature


@dataclass
class PipelineProxy:
    """The result of the Beam pipeline after it has run, or None if no split used Beam."""

    result: Any = None


class BeamSplits:
    """Spools splits in a pipeline that has the Beam `runner` and `options`."""

    def __init__(self, runner: Any, options: Any) -> None:
        self._runner, self._options = runner, options
        self._pipeline: Any = None
        self._is_open = False
        self._index_files: dict[str, Location] = {}

    @contextlib.contextmanager
    def open_pipeline(self) -> Iterator[PipelineProxy]:
        """Open a block that runs the pipeline on exit, if `get_pipeline` has created one."""
        if self._is_open:
            raise ConfigError("maybe_beam_pipeline() blocks may not be nested")
        proxy, self._is_open = PipelineProxy(), True
        try:
            yield proxy
            if self._pipeline is not None:
                proxy.result = self._pipeline.run()
                proxy.result.wait_until_finish()
        finally:
            self._pipeline, self._is_open = None, False

    def get_pipeline(self) -> Any:
        if not self._is_open:
            raise ConfigError("use Beam inside `with builder.maybe_beam_pipeline():`")
        if self._pipeline is None:
            from spanwise.split_builder.beam import create_pipeline

            self._pipeline = create_pipeline(self._runner, self._options)
        return self._pipeline

    def add_split(
        self, name: str, examples: Any, declared: Mapping[str, Feature], index_file: Location
    ) -> None:
        """Spool `examples`, a `PTransform` or `PCollection`, to siblings of `index_file`."""
        from spanwise.split_builder.beam import SpoolExamples

        if not isinstance(examples, sys.modules["apache_beam"].PCollection):
            examples = self.get_pipeline() | name >> examples
        _ = examples | f"Spool {name}" >> SpoolExamples(name, declared, index_file)
        self._index_files[name] = index_file

    def pop_finished_splits(self) -> Iterator[tuple[str, list[Chunk]]]:
        """Yield the name and the chunks of each split whose pipeline has run, once."""
        for name, index_file in list(self._index_files.items()):
            if index_file.exists():
                del self._index_files[name]
                yield name, load_index(index_file)

    def is_pending(self, name: str) -> bool:
        return name in self._index_files


def is_beam_input(data: Any) -> bool:
    beam = sys.modules.get("apache_beam")
    return beam is not None and isinstance(data, beam.PTransform | beam.PCollection)
