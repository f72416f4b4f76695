"""`source.pinned`, with which a saved config gives its run's data again."""

from typing import Any

from spanwise import core
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._input.span_selection import SpanPins
from spanwise.pipeline._output.versions import find_version_directory
from spanwise.pipeline._run import Run
from spanwise.pipeline._text import escape_interpolations, redact_urls


def pin_config(config: dict[str, Any], run: Run, source: object) -> dict[str, Any]:
    """Return the saved `config` with the spans that `run` read.

    `source` is the configured one. `run.input` also excludes the spans that were skipped.
    """
    if not (
        isinstance(source, Input) and run.span_checksums and isinstance(config.get("source"), dict)
    ):
        return config
    pins = SpanPins.from_checksums(source.span_prefix, run.span_checksums)
    pinned = {"selection": source.selection_id, "spans": pins.serialize()}
    if run.baseline.directory:
        # The splits and token ids also depend on decisions that only this version records.
        output = escape_interpolations(redact_urls(str(run.output.directory)), 1)
        pinned |= {"output": output, "version": run.output.compute_version()}
    return config | {"source": config["source"] | {"pinned": pinned}}


def find_repeated_version(source: object) -> core.Location | None:
    """Return the version that a run repeats, to use as a baseline if it has no other."""
    if not (
        isinstance(source, Input)
        and source.span_pins
        and source.pinned
        and "version" in source.pinned
    ):
        return None
    output, version = source.pinned["output"], source.pinned["version"]
    directory = find_version_directory(core.resolve_location(output), version)
    if directory is None:
        raise core.ConfigError(
            f"the saved config's splits and token ids depend on version {version}, which {output} "
            "no longer retains; pass a copy of it as baseline=DIRECTORY, or decide them anew with "
            "baseline=none"
        )
    return directory
