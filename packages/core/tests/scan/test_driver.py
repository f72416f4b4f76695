"""The scan engine, with a source whose plan can be wrong and an in-memory cache."""

import contextlib
import gc
import hashlib
import weakref
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import core
from spanwise.core._scan import driver, merge_tree
from spanwise.core._sources import metadata_cache
from spanwise.core.caching import accumulator_key

read_counts = Counter()
add_counts = Counter()


@dataclass(frozen=True)
class LinePartition(core.Partition):
    """One line of a file, planned as integers. `?` is an invalid value in column `y`."""

    file: core.File
    line: int
    span: str
    data_type: str = "int64"

    def read(self, columns, metadata):
        read_counts[self.span] += 1
        for token in self.file.read_bytes().decode().splitlines()[self.line].split():
            if token == "?" and (columns is None or "y" in columns):
                metadata.set_aside.append({"reason": "bad y"})
            elif "." in token and self.data_type == "int64":
                metadata.complete = False
                return
            else:
                value = pa.array([0.0 if token == "?" else float(token)]).cast(self.data_type)
                yield pa.record_batch({"x": value, "y": value})

    @property
    def input_file(self):
        return self.file

    def get_identity(self):
        return core.fingerprint(self.line, self.data_type)


class LinesSource(core.Source):
    def __init__(self, directory):
        self.pattern = f"{directory}/{{span}}.txt"

    def plan(self, runner, cache):
        return [
            LinePartition(file, line, span.name)
            for span in core.list_spans(self.pattern)
            for file in span.files
            for line in range(len(file.read_bytes().splitlines()))
        ]

    def settle(self, partitions, metadata, columns):
        if not all(entry.complete for entry in metadata):
            partitions = [replace(partition, data_type="double") for partition in partitions]
        data_type = partitions[0].data_type if partitions else "int64"
        schema = core.select_fields(pa.schema({"x": data_type, "y": data_type}), columns)
        return core.Settlement(partitions, schema)


@dataclass(frozen=True)
class Trace(core.Accumulator):
    """Records every value and merge in its state, which exposes the merge order and tree shape."""

    name: str = "a"
    column: str = "x"

    @property
    def columns(self):
        return [self.column]

    def create(self):
        return ""

    def add(self, state, batch):
        add_counts[self.name] += 1
        return f"{state}{batch[self.column][0]} "

    def merge(self, states):
        return f"({'|'.join(states)})"

    def result(self, state):
        return state

    def fingerprint(self):
        return self.name


class DictCache:
    def __init__(self):
        self.entries, self.counts = {}, None

    def content_id(self, *files):
        return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()

    def load(self, group, names):
        return {name: self.entries[group, name] for name in names if (group, name) in self.entries}

    def store(self, group, entries):
        self.entries |= {(group, name): data for name, data in entries.items()}

    def record_scan(self, hits, misses):
        self.counts = (hits, misses)


class RemoteRunner(core.LocalRunner):
    """Exercises the code paths for a cluster, and records each round's task count."""

    shares_memory = False

    def __init__(self):
        super().__init__(2)
        self.rounds = []

    def map(self, function, tasks, label=""):
        self.rounds.append(len(tasks))
        return super().map(function, tasks, label)


def write_spans(directory, lines_per_span):
    directory.mkdir(exist_ok=True)
    for span, lines in enumerate(lines_per_span):
        text = "".join(f"{span} {line}\n" for line in range(lines))
        (directory / f"{span}.txt").write_text(text)
    return LinesSource(directory)


def run_scan(source, accumulators=(Trace(),), **options):
    read_counts.clear()
    add_counts.clear()
    result = core.scan(source, accumulators, **options)
    return result.results(), result.spans, result.source.schema, result.source.set_aside


@contextlib.contextmanager
def limit_state_size(size):
    with pytest.MonkeyPatch.context() as patch:
        for module in (driver, merge_tree):
            patch.setattr(module, "MAX_STATE_SIZE", size)
        yield


def capture_span(name, states):
    return name, list(states)


def test_merge_order_follows_spans_with_a_fixed_fan_in(tmp_path):
    (result,), spans, *_ = run_scan(write_spans(tmp_path, [9, 1]), each_span=capture_span)
    first = "((" + "|".join(f"0 {line} " for line in range(8)) + ")|0 8 )"
    assert result == f"({first}|1 0 )"
    assert spans == {"0": ("0", [first]), "1": ("1", ["1 0 "])}


@given(
    shape=st.lists(st.sampled_from([1, 1, 1, 2, 9]), min_size=1, max_size=20),
    has_callback=st.booleans(),
    remote=st.booleans(),
    max_state_size=st.sampled_from([1, 20, 10**6]),
    random=st.randoms(use_true_random=True),
)
def test_result_is_independent_of_runner_and_cache_evictions(
    tmp_path_factory, shape, has_callback, remote, max_state_size, random
):
    with limit_state_size(max_state_size):
        source, cache = write_spans(tmp_path_factory.mktemp("spans"), shape), DictCache()
        accumulators, each_span = [Trace("a"), Trace("b")], capture_span if has_callback else None
        expected = run_scan(source, accumulators, runner=core.LocalRunner(1), each_span=each_span)
        runner = RemoteRunner() if remote else core.LocalRunner(3)
        run_scan(source, accumulators[:1], cache=cache)
        for fraction in (1, 1, 0.9, 0.5):
            cache.entries = {
                key: data for key, data in cache.entries.items() if random.random() < fraction
            }
            assert (
                run_scan(source, accumulators, runner=runner, cache=cache, each_span=each_span)
                == expected
            )
            assert cache.counts[1] <= 2 * len(read_counts)
            assert sum(cache.counts) == 2 * len(shape)


def test_only_new_or_modified_spans_are_read(tmp_path):
    source, cache = write_spans(tmp_path, [2] * 30), DictCache()
    run_scan(source, cache=cache)
    assert cache.counts == (0, 30)
    (tmp_path / "30.txt").write_text("7\n")
    (tmp_path / "4.txt").write_text("8\n")
    cached = run_scan(source, cache=cache, each_span=capture_span)
    assert (set(read_counts), cache.counts) == ({"4", "30"}, (29, 2))
    assert cached == run_scan(source, each_span=capture_span)


def test_sliding_window_needs_few_merges(tmp_path):
    class MergeRecorder(Trace):
        def merge(self, states):
            merged.append(len(states))
            return super().merge(states)

        def fingerprint(self):
            return self.name

    source, cache, merged = write_spans(tmp_path, [1] * 100), DictCache(), []
    run_scan(source, [MergeRecorder()], cache=cache)
    merged.clear()
    for day in range(100, 120):
        (tmp_path / f"{day}.txt").write_text(f"{day}\n")
        (tmp_path / f"{day - 100}.txt").unlink()
        assert run_scan(source, [MergeRecorder()], cache=cache) == run_scan(source)
    assert sum(merged) / 20 < 25


def test_span_states_limits_the_states_passed_to_each_span(tmp_path):
    source, cache, accumulators = (
        write_spans(tmp_path, [1] * 20),
        DictCache(),
        [Trace("a"), Trace("b")],
    )
    expected = (
        run_scan(source, accumulators)[0],
        run_scan(source, accumulators[:1], each_span=capture_span)[1],
    )
    for _ in range(2):
        assert (
            run_scan(source, accumulators, cache=cache, each_span=capture_span, span_states=1)[:2]
            == expected
        )


def test_only_the_changed_accumulator_is_recomputed(tmp_path):
    source, cache = write_spans(tmp_path, [2, 2]), DictCache()
    run_scan(source, [Trace("a"), Trace("b")], cache=cache)
    for changed in (Trace("c"), Trace("d", "y")):
        run_scan(source, [Trace("a"), changed], cache=cache)
        assert (set(add_counts), cache.counts) == ({changed.name}, (2, 2))


def test_plan_is_corrected_from_cached_metadata(tmp_path):
    source, cache = write_spans(tmp_path, [1, 1]), DictCache()
    run_scan(source, cache=cache)
    (tmp_path / "2.txt").write_text("1 2.5\n")
    expected = run_scan(source)
    assert expected[0] == ["(0.0 0.0 |1.0 0.0 |1.0 2.5 )"]
    assert run_scan(source, cache=cache) == expected
    assert run_scan(source, cache=cache) == expected
    assert source.settled(columns=["x"], cache=cache).num_rows == 6
    assert not read_counts


def test_skipped_rows_do_not_affect_scans_of_other_columns(tmp_path):
    (tmp_path / "0.txt").write_text("1 ? 2\n")
    source, narrow, wide = LinesSource(tmp_path), [Trace()], [Trace(), Trace("b", "y")]
    for order in ([narrow, wide, narrow, wide], [wide, narrow, wide]):
        cache = DictCache()
        for accumulators in order:
            result = run_scan(source, accumulators, cache=cache)[0][0]
            assert result == ("1 0 2 " if accumulators is narrow else "1 2 ")


def test_retry_reuses_partitions_of_a_failed_scan(tmp_path):
    source, cache = write_spans(tmp_path, [1, 1, 1]), DictCache()
    (tmp_path / "2.txt").write_text("bad\n")
    with pytest.raises(ValueError, match="bad"):
        run_scan(source, cache=cache, runner=core.LocalRunner(1))
    (tmp_path / "2.txt").write_text("5\n")
    run_scan(source, cache=cache)
    assert set(read_counts) == {"2"}


def test_file_modified_during_read_raises_and_is_not_cached(tmp_path):
    class FileModifier(Trace):
        def add(self, state, batch):
            (tmp_path / "0.txt").write_text("9 9\n")
            return state

    source, cache = write_spans(tmp_path, [1]), DictCache()
    with pytest.raises(core.DataError, match=r"0\.txt changed while"):
        run_scan(source, [Trace(), FileModifier()], cache=cache)
    assert not cache.entries


def test_changed_code_digest_is_a_cache_miss(tmp_path, monkeypatch):
    source, cache = write_spans(tmp_path, [1]), DictCache()
    run_scan(source, cache=cache)
    monkeypatch.setattr(metadata_cache, "CODE_DIGEST", "upgraded")
    run_scan(source, cache=cache)
    assert cache.counts == (0, 1)


def test_inherited_fingerprint_disables_caching(tmp_path):
    class Inherits(Trace):
        pass

    class Declares(Trace):
        def fingerprint(self):
            return self.name

    assert accumulator_key(Inherits()) is None
    keys = {accumulator_key(a) for a in (Trace(), Declares(), Trace("b"), Trace(column="y"))}
    assert len(keys - {None}) == 4
    source, cache = write_spans(tmp_path, [1]), DictCache()
    for _ in range(2):
        run_scan(source, [Trace("a"), Inherits("b")], cache=cache)
    assert (set(add_counts), cache.counts) == ({"b"}, (1, 1))


def test_fingerprint_names_columns_omits_columns_from_the_key():
    class NamesColumns(Trace):
        fingerprint_includes_columns = True

        def fingerprint(self):
            return self.name

    assert (
        accumulator_key(NamesColumns(column="x"))
        == accumulator_key(NamesColumns(column="y"))
        is not None
    )


def test_states_above_the_round_limit_spill(tmp_path, monkeypatch):
    class State:
        def __init__(self, count):
            self.count = count
            live_states.add(self)
            live_counts.append(len(live_states))

    class CountingAccumulator(core.Accumulator):
        def create(self):
            return State(0)

        def add(self, state, batch):
            state.count += batch.num_rows
            return state

        def merge(self, states):
            spilled.append(len(list(Path(tmp_path, "scratch").glob("*/*"))))
            return State(sum(state.count for state in states))

        def result(self, state):
            return state.count

        def serialize(self, state):
            return b"%1000d" % state.count

        def deserialize(self, data):
            return State(int(data))

    live_states, live_counts, spilled = weakref.WeakSet(), [], []
    monkeypatch.setattr(driver, "_MAX_ROUND_BYTES", 100_000)
    source, runner = (
        write_spans(tmp_path / "data", [300]),
        core.LocalRunner(1, tmp_path / "scratch"),
    )
    gc.collect()
    assert run_scan(source, [CountingAccumulator()], runner=runner)[0] == [600]
    assert max(live_counts) <= 20
    assert spilled[0] == 300
    assert not list((tmp_path / "scratch").iterdir())


def test_large_states_merge_pairwise_on_any_runner(tmp_path):
    source, cache = write_spans(tmp_path, [3, 1, 1]), DictCache()
    default_result = run_scan(source, cache=cache, each_span=capture_span)
    assert default_result[0] == ["((0 0 |0 1 |0 2 )|1 0 |2 0 )"]
    with limit_state_size(1):
        expected = run_scan(source, each_span=capture_span)
        assert expected[0] == ["((((0 0 |0 1 )|0 2 )|1 0 )|2 0 )"]
        assert run_scan(source, runner=RemoteRunner(), each_span=capture_span) == expected
        assert run_scan(source, cache=cache, each_span=capture_span) == expected
        assert not read_counts


def test_bundled_span_cache_key_includes_the_tree_shape(tmp_path):
    for span in range(130):
        write_spans(tmp_path / str(span), [1, 1, 1])
    source, cache = LinesSource(tmp_path), DictCache()
    source.pattern = f"{tmp_path}/{{span}}/*.txt"
    assert run_scan(source, cache=cache, each_span=capture_span)[1]["7"] == (
        "7",
        ["(0 0 |1 0 |2 0 )"],
    )
    with limit_state_size(1):
        assert run_scan(source, cache=cache, each_span=capture_span)[1]["7"] == (
            "7",
            ["((0 0 |1 0 )|2 0 )"],
        )


def test_new_span_of_large_states_needs_one_merge(tmp_path):
    merges, cache = [], DictCache()

    class MergeRecorder(Trace):
        def merge(self, states):
            merges.append(states)
            return super().merge(states)

        def fingerprint(self):
            return "counted"

    with limit_state_size(1):
        run_scan(write_spans(tmp_path, [1] * 6), [MergeRecorder()], cache=cache)
        merges.clear()
        result = run_scan(write_spans(tmp_path, [1] * 7), [MergeRecorder()], cache=cache)
        assert len(merges) == 1
        assert result == run_scan(LinesSource(tmp_path))


@pytest.mark.parametrize("lines", [[8], [1] * 30])
def test_at_most_three_large_states_are_in_memory(tmp_path, lines):
    class State:
        def __init__(self):
            live_states.add(self)
            live_counts.append(len(live_states))

    class CountingAccumulator(core.Accumulator):
        create = merge = deserialize = add = result = staticmethod(lambda *_: State())

        def serialize(self, state):
            return b"box"

    live_states, live_counts = weakref.WeakSet(), []
    with limit_state_size(1):
        run_scan(write_spans(tmp_path, lines), [CountingAccumulator()], runner=core.LocalRunner(1))
        assert max(live_counts) <= 3


def test_remote_runner_needs_few_rounds(tmp_path):
    source, cache, runner = write_spans(tmp_path, [2] * 30), DictCache(), RemoteRunner()
    run_scan(source, cache=cache, runner=runner, each_span=capture_span)
    run_scan(source, cache=cache, runner=runner, each_span=capture_span)
    assert runner.rounds == [60]
    run_scan(write_spans(tmp_path / "one", [1]), runner=runner, each_span=capture_span)
    assert runner.rounds == [60, 1]


def test_remote_runner_merges_states_that_are_too_large_for_the_driver(tmp_path):
    runner = RemoteRunner()
    with limit_state_size(1):
        run_scan(write_spans(tmp_path, [2] * 30), runner=runner)
    assert runner.rounds == [60, 1]


def test_scan_accepts_no_partitions_or_no_accumulators(tmp_path):
    assert run_scan(write_spans(tmp_path, [0]), cache=DictCache())[0] == [""]
    result = core.scan(write_spans(tmp_path, [20]), [], each_span=capture_span)
    assert (result.source.num_rows, result.spans) == (40, {"0": ("0", [])})
