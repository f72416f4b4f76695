"""A benchmark case, and the two sides that it compares."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.inputs import InputSpec

GIB = 1 << 30
PEER_NAMES = {
    "tf_data:read_records": "tf.data",
    "tf_data:read_shuffled_epoch": "tf.data",
    "tfx_bsl:write_records": "tfx-bsl",
    "tfx_bsl:stream_batches": "tfx-bsl",
    "tfdv:compute_statistics": "TFDV",
    "duckdb:summarize_parquet": "DuckDB",
    "tfds:build_dataset": "TFDS",
    "tft:run_transform": "tf.Transform",
    "scikit_learn:fit_and_apply": "scikit-learn",
    "scikit_learn:serve_requests": "scikit-learn",
    "commands:run_polars_script": "a Polars script",
    "commands:import_tfdv": "importing TFDV",
}


@dataclass(frozen=True)
class Side:
    """A job factory in `jobs`, as `module:function`, with its input and keyword arguments."""

    job: str
    spec: InputSpec
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"{self.job} {self.spec.name} {json.dumps(self.options, sort_keys=True)}"

    @property
    def is_peer(self) -> bool:
        return self.job in PEER_NAMES

    @property
    def environment(self) -> str:
        if "tfdv" in self.job:
            return "tfdv"
        return "tfx" if self.job.startswith(("tfx_bsl:", "tft:")) else "test"

    @property
    def memory_limit(self) -> int:
        uses_tensorflow = "transform" in self.job or "transform=" in str(self.options)
        return 2 * GIB if uses_tensorflow else GIB


@dataclass(frozen=True)
class Case:
    """A comparison of two sides. If their input sizes differ, it compares throughput."""

    name: str
    title: str
    ours: Side
    other: Side
    target: float | None = 1
    """The minimum ratio of the other side's time to ours."""
    max_extra_seconds: float | None = None
    """If `target` is None: the maximum of our time minus the other side's time."""
    other_name: str = ""
    tolerance: float = 1e-5

    def scale(self, factor: float) -> "Case":
        ours, other = (
            replace(side, spec=side.spec.scale(factor)) for side in (self.ours, self.other)
        )
        return replace(self, ours=ours, other=other)
