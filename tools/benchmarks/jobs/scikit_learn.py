"""Z-scores and vocabularies with scikit-learn's ColumnTransformer, on a pandas data frame."""

import functools
from pathlib import Path

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from benchmarks.inputs import InputSpec
from benchmarks.jobs.tabular import REQUEST_COUNT, load_table, summarize_features
from benchmarks.summaries import Summary
from benchmarks.worker import Job


def _make_transformer(numeric: list[str], text: list[str], n_jobs: int = 1) -> ColumnTransformer:
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    parts = [("numeric", StandardScaler(), numeric), ("text", encoder, text)]
    return ColumnTransformer(parts, n_jobs=n_jobs)


def _summarize_matrix(matrix: np.ndarray, numeric: list[str], text: list[str]) -> Summary:
    return summarize_features(dict(zip(numeric + text, matrix.T, strict=True)), text)


def fit_and_apply(spec: InputSpec) -> Job:
    table, numeric, text = load_table(spec)
    frame = table.to_pandas()

    def run(n_jobs: int, directory: Path) -> np.ndarray:
        return _make_transformer(numeric, text, n_jobs).fit_transform(frame)

    settings = {f"n_jobs={n_jobs}": functools.partial(run, n_jobs) for n_jobs in (1, 2)}
    return Job(settings, lambda matrix: _summarize_matrix(matrix, numeric, text))


def serve_requests(spec: InputSpec) -> Job:
    """The one-row frames are built before the timing starts."""
    table, numeric, text = load_table(spec)
    frame = table.to_pandas()
    transformer = _make_transformer(numeric, text).fit(frame)
    requests = [frame[index : index + 1] for index in range(REQUEST_COUNT)]
    return Job(
        lambda directory: [transformer.transform(request) for request in requests],
        lambda rows: _summarize_matrix(np.concatenate(rows), numeric, text),
    )
