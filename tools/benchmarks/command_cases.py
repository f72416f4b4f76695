"""The cases that time `prepare` as a whole process, on flights CSV files."""

from collections.abc import Iterator

from benchmarks.comparison import Case, Side
from benchmarks.inputs import InputSpec

_FLIGHTS_ROW_COUNT = 336_776


def make_command_side(spec: InputSpec, pipeline: str = "prepare", *overrides: str) -> Side:
    return Side("commands:run_command", spec, {"pipeline": pipeline, "overrides": overrides})


def iter_daily_cases() -> Iterator[Case]:
    def make_side(span_count: int, span_rows: int = _FLIGHTS_ROW_COUNT, **options: bool) -> Side:
        spec = InputSpec("daily_flights", span_count * span_rows, "csv", file_count=span_count)
        return Side("commands:prepare_next_day", spec, options)

    for name, title, in_process in [
        ("daily-31", "`experiment=daily` on day 31, the command", False),
        ("daily-31-python", "`experiment=daily` on day 31, `pipeline.prepare`", True),
    ]:
        ours, other = (make_side(31, has_history=x, in_process=in_process) for x in (True, False))
        yield Case(name, title, ours, other, 15, other_name="from nothing")
    # This compares throughput: with 10 times the rows, 1.5 times the time is a ratio of 10 / 1.5.
    ours, other = (make_side(count, _FLIGHTS_ROW_COUNT // 10) for count in (300, 30))
    title = "The command on day 300, with 33,677 rows a day"
    yield Case("daily-300", title, ours, other, 10 / 1.5, other_name="day 30")


def iter_polars_cases() -> Iterator[Case]:
    spec = InputSpec("flights", 10 * _FLIGHTS_ROW_COUNT, "csv")
    ours = make_command_side(spec, "prepare", "dataset=columnar")
    title = "`prepare dataset=columnar`, flights CSV x10"
    yield Case("prepare-polars", title, ours, Side("commands:run_polars_script", spec), 1.5)
