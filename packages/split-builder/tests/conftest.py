import pickle

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import LocalRunner, Runner, scan


class PicklingRunner(Runner):
    """Simulates a cluster: tasks share no memory, and each runs twice, in reverse order."""

    workers = 3

    def map(self, function, tasks, label=""):
        def run_task(task):
            copied_function, copied_task = pickle.loads(pickle.dumps((function, task)))
            return pickle.loads(pickle.dumps(copied_function(copied_task)))

        return [[run_task(task), run_task(task)][1] for task in tasks[::-1]][::-1]

    def scratch(self):
        return LocalRunner().scratch()


@pytest.fixture
def pickling_runner():
    return PicklingRunner()


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture(scope="session")
def trips():
    random = np.random.default_rng(0)
    rows = 5000
    return pa.table(
        {
            "id": np.arange(rows),
            "user": [f"user{number}" for number in random.integers(0, 300, rows)],
            "fare": pa.array(random.integers(0, 400, rows) / 4, mask=random.random(rows) < 0.1),
            "label": random.choice(["common", "rare", "rarest"], rows, p=[0.9, 0.09, 0.01]),
            "day": pa.array(random.integers(19_000, 19_365, rows, dtype=np.int32), pa.date32()),
        }
    )


@pytest.fixture(scope="session")
def read_files():
    return lambda directory: {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="session")
def tfds():
    return pytest.importorskip("tensorflow_datasets")


@pytest.fixture(scope="session")
def generate_examples():
    def generate_examples(keys):
        return ((key, {"x": position}) for position, key in enumerate(keys))

    return generate_examples


@pytest.fixture(scope="session")
def load_column():
    def load_column(path, split="all", name="x"):
        return sb.load(path, split).to_table()[name].to_pylist()

    return load_column


@pytest.fixture(scope="session")
def infer_layout():
    def infer_layout(table, **options):
        (observed,) = scan(table, [sb.LayoutObserver()]).results()
        return sb.plan_layout(table.schema, observed, **options)

    return infer_layout


@pytest.fixture(scope="session")
def assign_splits():
    def assign_splits(rule, table):
        """Return the split name of each row."""
        rule = rule.prepared(table)
        return [rule.names[index] for batch in table.to_batches() for index in rule.assign(batch)]

    return assign_splits
