"""The `spanwise` command."""

import argparse
import contextlib
import functools
import io
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
import pyarrow as pa
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from spanwise.core import SpanwiseError
from spanwise.pipeline._cli import sweep
from spanwise.pipeline._cli.config import build_pipeline, make_saved_config
from spanwise.pipeline._cli.config_validation import (
    CONFIG_MODULE,
    CONFIG_NAME,
    describe_hydra_error,
)
from spanwise.pipeline._cli.console import show_error, show_progress, show_summary
from spanwise.pipeline._cli.overrides import (
    convert_arguments,
    quote_value,
    unescape,
    unescape_config,
)
from spanwise.pipeline._output.manifest import VERSION
from spanwise.pipeline._run import ExitStatus


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default those of the process.

    Returns:
        The exit status: 0 on success, 1 on an error, 3 if the data failed validation, and 130 if
        the run was interrupted.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if "--version" in arguments:
        print(f"Spanwise {VERSION}")
        return ExitStatus.SUCCESS
    # SIGTERM cleans up as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(_run_command(arguments))
    except KeyboardInterrupt:
        show_error("interrupted")
        return ExitStatus.INTERRUPTED
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        show_error(describe_hydra_error(error, arguments))
    except OSError as error:
        show_error(error)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return ExitStatus.ERROR


def _run_command(arguments: list[str]) -> int:
    is_sweep = not {"-m", "--multirun"}.isdisjoint(arguments)
    flags, overrides = _separate_flags(arguments)
    overrides = convert_arguments(overrides, sweep=is_sweep)
    if not flags and not any("hydra" in override for override in overrides):
        # Hydra's own entry point composes the config twice, and copies it several times.
        with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            return _run_once(hydra.compose(CONFIG_NAME, overrides))
    if {"-c", "--cfg"}.isdisjoint(flags):
        return _run_through_hydra(flags, overrides)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        status = _run_through_hydra(flags, overrides)
    print(unescape(stdout.getvalue()), end="")
    return status


def _run_through_hydra(flags: list[str], overrides: list[str]) -> int:
    config_directories = _get_config_directories(flags)
    for directory in config_directories:
        _add_to_import_path(directory)
    # Without this, Hydra prints a traceback and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra's own files go to a temporary directory, so that a run leaves only its output.
    with tempfile.TemporaryDirectory(prefix="spanwise-hydra-") as temp_directory:
        if {"-sc", "--shell-completion"}.isdisjoint(flags):
            overrides += [
                f"hydra.{mode}.dir={quote_value(temp_directory)}" for mode in ("run", "sweep")
            ]
            overrides += ["hydra.output_subdir=null"]
            overrides += ["hydra/job_logging=none", "hydra/hydra_logging=none"]
        statuses: list[int] = []
        job = functools.update_wrapper(
            functools.partial(_run_job, statuses, temp_directory, overrides), _run_job
        )
        app = hydra.main(f"pkg://{CONFIG_MODULE}", CONFIG_NAME, version_base="1.3")(job)
        original_argv, sys.argv = sys.argv, [sys.argv[0], *flags, *overrides]
        try:
            with _disable_help_check():
                app()
        except SystemExit as system_exit:
            return ExitStatus.ERROR if system_exit.code else ExitStatus.SUCCESS
        except UnicodeDecodeError as error:
            # Hydra does not say which file it was reading.
            files = (file for root in config_directories for file in Path(root).rglob("*.yaml"))
            for file in files:
                if error.object in file.read_bytes():
                    show_error(f"{file} is not UTF-8; save it as that, with no byte-order mark")
                    return ExitStatus.ERROR
            raise
        finally:
            sys.argv = original_argv
        return statuses[0] if statuses else sweep.compare_jobs(Path(temp_directory))


@contextlib.contextmanager
def _disable_help_check() -> Iterator[None]:
    """One of Hydra 1.3's help texts is not a string, which argparse rejects since Python 3.14."""
    parser: Any = argparse.ArgumentParser
    check, parser._check_help = parser._check_help, lambda *_: None
    try:
        yield
    finally:
        parser._check_help = check


def _run_job(
    statuses: list[int], record_directory: str, overrides: list[str], config: DictConfig
) -> None:
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        sweep.run_job(config, hydra_config, overrides, Path(record_directory))
    else:
        statuses.append(_run_once(config))


def _run_once(config: DictConfig) -> int:
    unescape_config(config)
    try:
        with show_progress():
            run = build_pipeline(config).run(make_saved_config(config))
    except (SpanwiseError, OSError, MemoryError, pa.ArrowNotImplementedError) as error:
        show_error(error)
        return ExitStatus.ERROR
    show_summary(run)
    return run.exit_status


def _separate_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the flags and the overrides, which Hydra's parser does not accept interleaved."""
    flags: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        takes_value = re.fullmatch(r"-c[dnp]?|-[pi]|--(cfg|package|info|config-\w+)", previous)
        (flags if argument.startswith("-") or takes_value else overrides).append(argument)
    return flags, overrides


def _get_config_directories(flags: list[str]) -> list[str]:
    return [
        os.path.abspath(flag.removeprefix("--config-dir="))
        for previous, flag in zip(["", *flags], flags, strict=False)
        if previous in ("-cd", "--config-dir") or flag.startswith("--config-dir=")
    ]


def _add_to_import_path(directory: str) -> None:
    """Let `_target_` name Python files in `directory`, in this process and in child processes."""
    sys.path.append(directory)
    sys.dont_write_bytecode = True
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), directory])
    )
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
