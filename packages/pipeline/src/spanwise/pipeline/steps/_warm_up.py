"""Jobs on one row that make Numba compile the kernels of a step. See `core.warm_up`."""

import tempfile

import pyarrow as pa

_ROW = {"integer": [1], "float": [0.5], "text": ["a"]}


def warm_up_statistics() -> None:
    from spanwise import stats

    stats.generate_statistics(pa.table(_ROW))


def warm_up_encoder() -> None:
    from spanwise import tfrecord_io

    with tempfile.TemporaryDirectory() as directory:
        tfrecord_io.write_table(pa.table(_ROW), f"{directory}/row.tfrecord")
