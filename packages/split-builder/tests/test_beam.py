import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError

beam = pytest.importorskip("apache_beam")


EXAMPLES = [(key, {"x": key, "text": "a" * (key % 5)}) for key in range(300)]


@pytest.mark.parametrize("options", [{}, {"disable_shuffling": True}])
def test_beam_output_equals_generator_output(tmp_path, read_files, options):
    options = {"num_shards": 12, **options}
    sb.build_dataset(tmp_path / "local", dict.fromkeys("abc", EXAMPLES), **options)
    workers = {"direct_num_workers": 2, "direct_running_mode": "in_memory"}
    with sb.SplitBuilder(tmp_path / "beam", beam_options=workers, **options) as builder:
        with builder.maybe_beam_pipeline() as pipeline:
            future = builder.submit_split_generation("a", beam.Create(EXAMPLES[::-1]))
            builder.submit_split_generation("b", builder.beam_pipeline | beam.Create(EXAMPLES))
            builder.submit_split_generation("c", EXAMPLES)
        assert (future.result().num_examples, pipeline.result.state) == (300, "DONE")
    assert read_files(tmp_path / "beam") == read_files(tmp_path / "local")


def test_beam_runner_output_equals_local_output(tmp_path, trips, read_files):
    from spanwise.core.beam import BeamRunner

    rule = sb.StratifiedSplit("label")
    sb.build_dataset(tmp_path / "local", trips, rule=rule, num_shards=2)
    with BeamRunner(2) as runner:
        sb.build_dataset(tmp_path / "beam", trips, rule=rule, num_shards=2, runner=runner)
    assert read_files(tmp_path / "beam") == read_files(tmp_path / "local")


def test_result_raises_before_pipeline_has_run(output_directory):
    with sb.SplitBuilder(output_directory) as builder, builder.maybe_beam_pipeline():
        future = builder.submit_split_generation("train", beam.Create(EXAMPLES))
        with pytest.raises(ConfigError, match="until its Beam pipeline has run"):
            future.result()
    assert future.result().num_examples == 300


def test_pipeline_starts_lazily_and_only_inside_its_block(output_directory):
    with sb.SplitBuilder(output_directory) as builder, builder.maybe_beam_pipeline() as pipeline:
        builder.submit_split_generation("train", EXAMPLES)
    assert pipeline.result is None
    with pytest.raises(ConfigError, match="maybe_beam_pipeline"):
        sb.SplitBuilder(output_directory).submit_split_generation("train", beam.Create(EXAMPLES))


def test_options_apply_to_beam_splits(output_directory):
    splits = {"train": beam.Create(EXAMPLES * 2), "empty": beam.Create([])}
    info = sb.build_dataset(
        output_directory, splits, ignore_duplicates=True, max_examples_per_split=299
    )
    assert len(set(sb.load(output_directory).to_table()["x"].to_pylist())) == 299
    assert (info.splits["train"].num_examples, info.empty_splits) == (299, ("empty",))


def test_failed_pipeline_publishes_nothing(output_directory):
    with pytest.raises(Exception, match=r"key 7 in split 'train': feature 'x'"):
        sb.build_dataset(
            output_directory, {"train": beam.Create([(7, {"x": 1.9})])}, features={"x": "int64"}
        )
    assert not output_directory.exists()
