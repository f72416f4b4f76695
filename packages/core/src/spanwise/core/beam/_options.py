"""Beam's pipeline options: parsing, and the settings that Flink and Dataflow need."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import (
    DirectOptions,
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

from spanwise.core._errors import ConfigError
from spanwise.core.fs.location import PathLike

type BeamOptions = Mapping[str, Any] | Sequence[str]

_EMBEDDED_FLINK_MASTERS = ("[auto]", "[local]")


def parse_options(options: BeamOptions | None, **defaults: Any) -> PipelineOptions:
    """Return `options` over `defaults`, or raise `ConfigError` if Beam rejects them."""
    if isinstance(options, str):
        raise ConfigError("Beam's options must be a mapping or a list of flags, not one string")
    try:
        if isinstance(options, Mapping):
            # A command line gives strings, where Beam requires booleans.
            booleans = {"true": True, "false": False}
            values = {name: booleans.get(str(v).lower(), v) for name, v in options.items()}
            parsed = PipelineOptions.from_dictionary(defaults | values)
        else:
            flags = [f"--{name}={value}" for name, value in defaults.items()]
            parsed = PipelineOptions([*flags, *map(str, options or ())])
        parsed.view_as(DirectOptions).direct_running_mode  # noqa: B018 (parses the flags)
        if is_runner(parsed, "flink") and "flink_submit_uber_jar" not in (options or ()):
            # Otherwise each job starts a Java job server that lives until the process exits, and
            # stages its artifacts on the driver's disk, which task managers cannot read.
            flink = parsed.view_as(FlinkRunnerOptions)
            flink.flink_submit_uber_jar = flink.flink_master not in _EMBEDDED_FLINK_MASTERS
    except SystemExit as error:
        raise ConfigError("Beam rejected its options, for the reason given above") from error
    return parsed


def get_runner_name(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "FnApiRunner")


def is_runner(options: PipelineOptions, *short_names: str) -> bool:
    """Match as Beam does: in any case, and with an optional module path and `Runner` suffix."""
    return get_runner_name(options).lower().removesuffix("runner").endswith(short_names)


def check_staging_bucket(options: PipelineOptions, scratch: PathLike) -> None:
    """Raise `ConfigError` if Dataflow would stage the graph in the bucket of `scratch`.

    The graph holds the key that signs the scratch files, and access to GCS is granted by bucket.
    """
    cloud = options.view_as(GoogleCloudOptions)
    # Beam replaces a missing or invalid staging_location with temp_location.
    errors = PipelineOptionsValidator(options, None).validate_gcs_path(cloud, "staging_location")
    staging_url = urlsplit((cloud.temp_location if errors else cloud.staging_location) or "")
    scratch_url = urlsplit(str(scratch))
    if scratch_url.scheme in ("gs", "gcs") and scratch_url.netloc == staging_url.netloc:
        raise ConfigError(
            "Dataflow would stage the key that signs the scratch files in their own bucket, "
            f"{scratch_url.netloc}; set Beam's staging_location to gs://OTHER_BUCKET/staging"
        )
