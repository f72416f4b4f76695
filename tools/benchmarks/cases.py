"""The benchmark cases and their targets."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.command_cases import iter_daily_cases, iter_polars_cases, make_command_side
from benchmarks.comparison import Case, Side
from benchmarks.inputs import InputSpec

FLIGHTS = InputSpec("flights", 336_776)
CLICKS = InputSpec("clicks", 300_000)
COMPLETE_FLIGHTS = InputSpec("complete_flights", 327_346, "parquet")
SMALL_CSV = InputSpec("flights", 344, "csv")
SMALL_FLIGHTS = InputSpec("flights", 1000)
LARGE_FLIGHTS = InputSpec("flights", 3_367_760)
WIDE = InputSpec("wide", 2000, column_count=2000)
SPARSE = InputSpec("sparse", 5000)
SMALL_FILES = InputSpec("flights", 40_000, file_count=2000)
EMBEDDINGS = InputSpec("embeddings", 40_000)
IMAGES = InputSpec("images", 2000)
LONG_LISTS = InputSpec("long_lists", 20_000)
TEXT = InputSpec("text", 20_000)
IDS = InputSpec("ids", 1_000_000)
SHUFFLED = InputSpec("shuffled_flights", 60_000)
SEQUENCES = InputSpec("sequences", 15_000)
MEDIUM_FLIGHTS = InputSpec("flights", 60_000)
# Each file must differ from the others, or the new span would be a cache hit by content.
DAILY_FLIGHTS = InputSpec("flights", 31 * 300_000, "parquet", file_count=31)


_LABELS = {
    FLIGHTS: ("flights", "flights"),
    CLICKS: ("clicks", "clicks"),
    FLIGHTS.with_format("tfrecord.gz"): ("gzip", "flights in gzip"),
    SMALL_FLIGHTS: ("tiny", "1,000 rows"),
    LARGE_FLIGHTS: ("huge", "one 1.4 GB file"),
    WIDE: ("wide", "2,000 columns"),
    SPARSE: ("sparse", "50,000 sparse names"),
    SMALL_FILES: ("files", "2,000 tiny files"),
    EMBEDDINGS: ("embeddings", "768-float embeddings"),
    IMAGES: ("images", "100 kB images"),
    LONG_LISTS: ("lists", "long lists"),
    TEXT: ("text", "long text"),
    IDS: ("ids", "all-distinct ids"),
    SHUFFLED: ("shuffled", "features in random order"),
    SEQUENCES: ("sequences", "SequenceExample"),
}
# Each task's title, our job, the peer's job, and their input format if not TFRecord.
_TASKS = {
    "read": ("TFRecord to Arrow", "library:read_records", "tf_data:read_records", None),
    "stream": ("TFRecord to batches", "library:stream_batches", "tf_data:read_records", None),
    "write": ("Arrow to TFRecord", "library:write_records", "tfx_bsl:write_records", "parquet"),
    "stats": (
        "Statistics of TFRecords",
        "library:compute_statistics",
        "tfdv:compute_statistics",
        None,
    ),
    "parquet": (
        "Statistics of Parquet",
        "library:compute_statistics",
        "duckdb:summarize_parquet",
        "parquet",
    ),
    "generator": (
        "Dataset from a generator",
        "library:build_from_generator",
        "tfds:build_dataset",
        "parquet",
    ),
    "dataset": (
        "Dataset from Parquet",
        "library:build_from_files",
        "tfds:build_dataset",
        "parquet",
    ),
    "dataset-arrow": (
        "Dataset from Arrow",
        "library:build_from_arrow",
        "tfds:build_dataset",
        "parquet",
    ),
    "transform": (
        "Analyze, apply, write, export",
        "library_transform:run_transform",
        "tft:run_transform",
        None,
    ),
    "profile": ("`pipeline=profile`", "commands:run_profile", "tfdv:compute_statistics", None),
    "beam": (
        "`GenerateStatistics` on Beam",
        "library_beam:compute_statistics",
        "tfdv:compute_statistics",
        None,
    ),
    "beam-runner": (
        "Statistics on `BeamRunner`",
        "library_beam:compute_statistics_on_runner",
        "tfdv:compute_statistics",
        None,
    ),
}
_LABELS[COMPLETE_FLIGHTS] = _LABELS[FLIGHTS]
_TFDS_ROWS = 25_000
# tf.Transform sums in float32.
_TRANSFORM_TOLERANCE = 1e-3


def _make_case(
    task: str, spec: InputSpec, target: float = 1, peer_row_count: int | None = None
) -> Case:
    title, our_job, peer_job, file_format = _TASKS[task]
    name, label = _LABELS[spec]
    spec = spec.with_format(file_format or spec.file_format)
    case = Case(
        f"{task}-{name}",
        f"{title}, {label}",
        Side(our_job, spec),
        Side(peer_job, replace(spec, row_count=peer_row_count or spec.row_count)),
        target,
    )
    return replace(case, tolerance=_TRANSFORM_TOLERANCE) if task == "transform" else case


def _make_new_span_case(name: str, title: str, job: str, spec: InputSpec) -> Case:
    cached, uncached = (Side(job, spec, {"cached": flag}) for flag in (True, False))
    return Case(name, title, cached, uncached, 10, other_name="no cache")


def _iter_headline_cases() -> Iterator[Case]:
    for task, target in [("read", 10), ("write", 10), ("stats", 50), ("parquet", 2)]:
        yield from (_make_case(task, spec, target) for spec in (FLIGHTS, CLICKS))
    for task, target in [("generator", 40), ("dataset", 150), ("dataset-arrow", 150)]:
        yield _make_case(task, COMPLETE_FLIGHTS, target, _TFDS_ROWS)
    yield _make_case("transform", FLIGHTS, 15)
    title = "one new span with 30 cached, flights"
    yield _make_new_span_case(
        "cache-profile", f"Profile {title}", "library:profile_new_span", DAILY_FLIGHTS
    )
    yield _make_new_span_case(
        "cache-fit", f"Fit {title}", "library_transform:fit_new_span", DAILY_FLIGHTS
    )
    clicks = InputSpec("clicks", 31 * CLICKS.row_count, "parquet", file_count=31)
    title = "Profile one new span with 30 cached, clicks"
    yield _make_new_span_case("cache-clicks", title, "library:profile_new_span", clicks)
    tfdv_import = Side("commands:import_tfdv", SMALL_CSV)
    yield Case(
        "command-small",
        "The command on a 344-row CSV",
        make_command_side(SMALL_CSV),
        tfdv_import,
        3,
    )
    yield _make_case("beam", FLIGHTS, 5)
    yield from _iter_recipe_cases()
    yield from _iter_loader_cases()
    yield from iter_daily_cases()
    yield from iter_polars_cases()


def _iter_loader_cases() -> Iterator[Case]:
    vectors = InputSpec("embeddings", 150_000, column_count=256)
    for spec, target in [(FLIGHTS, 10), (CLICKS, 10), (vectors, 4)]:
        name, label = _LABELS.get(spec, ("vectors", "256-float vectors"))
        ours, peer = (Side(f"{m}:read_shuffled_epoch", spec) for m in ("library_loader", "tf_data"))
        yield Case(f"loader-{name}", f"A shuffled epoch, {label}", ours, peer, target)


def _iter_recipe_cases() -> Iterator[Case]:
    for name, job, title, target in [
        ("fit", "fit_and_apply", "Fit and apply z-scores and vocabularies", 6),
        ("requests", "serve_requests", "50 single requests through that fit", 50),
    ]:
        for spec in (FLIGHTS, CLICKS):
            shape, label = _LABELS[spec]
            ours = Side(f"library_preprocess:{job}", spec.with_format("parquet"))
            peer = replace(ours, job=f"scikit_learn:{job}")
            yield Case(f"recipe-{name}-{shape}", f"{title}, {label}", ours, peer, target)


def _iter_payload_cases() -> Iterator[Case]:
    payloads = [IMAGES, EMBEDDINGS, LONG_LISTS]
    yield from (
        _make_case("read", spec, 2) for spec in [FLIGHTS.with_format("tfrecord.gz"), *payloads]
    )
    yield from (_make_case("write", spec, 2) for spec in payloads)


def _iter_statistics_cases(task: str) -> Iterator[Case]:
    for spec in (WIDE, SPARSE, SMALL_FILES, IMAGES, TEXT, SHUFFLED, SEQUENCES):
        yield _make_case(task, spec)
    yield _make_case(task, EMBEDDINGS, peer_row_count=10_000)
    yield _make_case(task, IDS, peer_row_count=300_000)
    yield _make_case(task, LARGE_FLIGHTS, peer_row_count=FLIGHTS.row_count)
    title, *jobs, _ = _TASKS[task]
    for name, options in [("slices", {"slice_by": "carrier"}), ("weights", {"weight": "distance"})]:
        ours, peer = (Side(job, MEDIUM_FLIGHTS, options) for job in jobs)
        yield Case(f"{task}-{name}", f"{title}, {name}", ours, peer)


def _iter_shape_cases() -> Iterator[Case]:
    for spec in (SMALL_FLIGHTS, WIDE, SMALL_FILES, TEXT, IDS, SHUFFLED, SEQUENCES):
        yield _make_case("read", spec)
    yield replace(_make_case("stream", SPARSE), other=Side("tfx_bsl:stream_batches", SPARSE))
    yield _make_case("stream", LARGE_FLIGHTS, peer_row_count=FLIGHTS.row_count)
    yield from (_make_case("write", spec) for spec in (SMALL_FLIGHTS, WIDE, TEXT))

    yield _make_case("stats", SMALL_FLIGHTS)
    yield from _iter_statistics_cases("stats")
    yield from (
        _make_case("parquet", spec) for spec in (SMALL_FLIGHTS, WIDE, SMALL_FILES, TEXT, IDS)
    )

    yield _make_case("generator", IMAGES)
    yield _make_case("generator", EMBEDDINGS, peer_row_count=5000)
    yield _make_case("transform", SMALL_FLIGHTS)
    days = InputSpec("clicks", 31 * 50_000, "parquet", file_count=31)
    title = "Profile one new span with 30 cached, short spans of clicks"
    yield _make_new_span_case("cache-short", title, "library:profile_new_span", days)


def _iter_interface_cases() -> Iterator[Case]:
    """Cases for the CLI and Beam. The peers are library calls, timed without their imports."""
    yield _make_case("profile", FLIGHTS)
    yield from _iter_statistics_cases("profile")
    title = "`pipeline=profile`, one new span with 30 cached"
    yield replace(
        _make_new_span_case("profile-cache", title, "commands:profile_new_span", DAILY_FLIGHTS),
        target=1,
    )
    tfds = Side("tfds:build_dataset", replace(COMPLETE_FLIGHTS, row_count=_TFDS_ROWS))
    encoder = Side("tfx_bsl:write_records", CLICKS.with_format("parquet"))
    for name, title, ours, peer in [
        (
            "convert",
            "`pipeline=convert`, clicks",
            make_command_side(encoder.spec, "convert"),
            encoder,
        ),
        (
            "prepare",
            "`pipeline=prepare`, flights CSV",
            make_command_side(COMPLETE_FLIGHTS.with_format("csv")),
            tfds,
        ),
        (
            "beam",
            "`pipeline=prepare runner=beam`, flights",
            make_command_side(COMPLETE_FLIGHTS, "prepare", "runner=beam"),
            tfds,
        ),
        (
            "transform",
            "`pipeline=prepare transform=auto`, flights",
            make_command_side(COMPLETE_FLIGHTS, "prepare", "transform=auto"),
            tfds,
        ),
    ]:
        yield Case(f"command-{name}", title, ours, peer)
    yield _make_case("beam", CLICKS, 5)
    yield _make_case("beam", SMALL_FLIGHTS)
    yield from _iter_statistics_cases("beam")
    yield from (_make_case("beam-runner", spec) for spec in (FLIGHTS, SMALL_FLIGHTS))
    warm = make_command_side(SMALL_FLIGHTS)
    cold = replace(warm, options={**warm.options, "compiled": False})
    title = "The first command, which compiles the kernels"
    yield Case("command-first", title, cold, warm, None, 3, other_name="the next")


def _iter_scaling_cases() -> Iterator[Case]:
    """Cases in which 10 times the input may take at most 12 times as long."""
    clicks, wide = (
        CLICKS.with_format("parquet"),
        InputSpec("wide", 2000, "parquet", column_count=200),
    )
    widest, many_files = WIDE.with_format("parquet"), InputSpec("flights", 4000, file_count=200)
    for name, title, small, dimension in [
        ("stream", "TFRecord to batches, flights", Side("library:stream_batches", FLIGHTS), "rows"),
        (
            "stats",
            "Statistics of TFRecords, flights",
            Side("library:compute_statistics", FLIGHTS),
            "rows",
        ),
        (
            "parquet",
            "Statistics of Parquet, clicks",
            Side("library:compute_statistics", clicks),
            "rows",
        ),
        (
            "dataset",
            "Dataset from Parquet, clicks",
            Side("library:build_from_files", clicks),
            "rows",
        ),
        ("convert", "`pipeline=convert`, clicks", make_command_side(clicks, "convert"), "rows"),
        (
            "prepare",
            "`pipeline=prepare`, flights CSV",
            make_command_side(COMPLETE_FLIGHTS.with_format("csv")),
            "rows",
        ),
        (
            "transform",
            "Analyze, apply, write, export",
            Side(_TASKS["transform"][1], FLIGHTS),
            "rows",
        ),
        (
            "sparse",
            "`pipeline=prepare` with a baseline, sparse names",
            Side(
                "commands:prepare_with_baseline", replace(SPARSE, row_count=SPARSE.row_count // 10)
            ),
            "rows",
        ),
        ("stats", "Statistics of Parquet", Side("library:compute_statistics", wide), "columns"),
        ("prepare", "`pipeline=prepare`", make_command_side(wide), "columns"),
        (
            "stats-wide",
            "Statistics of Parquet, 2,000 columns",
            Side("library:compute_statistics", widest),
            "rows",
        ),
        ("prepare-wide", "`pipeline=prepare`, 2,000 columns", make_command_side(widest), "rows"),
        (
            "prepare-wide-csv",
            "`pipeline=prepare` with a baseline, 2,000 columns of CSV",
            Side(
                "commands:prepare_with_baseline", replace(WIDE.with_format("csv"), row_count=5000)
            ),
            "rows",
        ),
        (
            "stats",
            "Statistics of TFRecords",
            Side("library:compute_statistics", many_files),
            "files",
        ),
        ("prepare", "`pipeline=prepare`", make_command_side(many_files), "files"),
    ]:
        scaled_field = f"{dimension.removesuffix('s')}_count"
        fields = ("row_count", "file_count") if dimension == "files" else (scaled_field,)
        spec = replace(
            small.spec,
            **{count_field: 10 * getattr(small.spec, count_field) for count_field in fields},
        )
        title = f"{title}: {getattr(small.spec, scaled_field):,} {dimension}"
        yield Case(f"scale-{name}-{dimension}", title, replace(small, spec=spec), small, 10 / 12)


GROUPS = {
    "headline": list(_iter_headline_cases()),
    "payloads": list(_iter_payload_cases()),
    "shapes": list(_iter_shape_cases()),
    "interfaces": list(_iter_interface_cases()),
    "scaling": list(_iter_scaling_cases()),
}
