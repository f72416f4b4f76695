"""Building a shuffled dataset with TensorFlow Datasets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow_datasets as tfds

from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import summarize_tfrecords
from benchmarks.jobs.rows import load_python_rows
from benchmarks.worker import Job

# Otherwise a builder may request its dataset from TFDS's public bucket.
tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()


def build_dataset(spec: InputSpec) -> Job:
    schema, rows = load_python_rows(spec)
    features = tfds.features.FeaturesDict(
        {field.name: _make_feature(field.type) for field in schema}
    )

    class RowsBuilder(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> tfds.core.DatasetInfo:
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager: object) -> dict[str, Iterator[Any]]:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
            yield from enumerate(rows)

    def run(directory: Path) -> Path:
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        RowsBuilder(data_dir=directory).download_and_prepare(download_config=config)
        return directory

    return Job(run, summarize_tfrecords)


def _make_feature(arrow_type: pa.DataType) -> tfds.features.FeatureConnector:
    if pa.types.is_fixed_size_list(arrow_type):
        return tfds.features.Tensor(shape=(arrow_type.list_size,), dtype=np.float32)
    if pa.types.is_integer(arrow_type):
        return tfds.features.Scalar(np.int64)
    return tfds.features.Text()
