"""Specifications and paths of benchmark inputs. `input_writer` writes the files."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]

# The directory name is a checksum of the generator source, so stale inputs are never used.
_GENERATOR_SOURCE = b"".join(
    Path(__file__).with_name(name).read_bytes()
    for name in ("shapes.py", "input_writer.py", "summaries.py")
)
DATA_DIRECTORY = REPOSITORY_ROOT / ".envs" / "bench-data" / f"{zlib.crc32(_GENERATOR_SOURCE):08x}"


@dataclass(frozen=True)
class InputSpec:
    """An input: rows from `shapes.generate_<shape>`, stored as tfrecord[.gz], parquet or csv."""

    shape: str
    row_count: int
    file_format: str = "tfrecord"
    file_count: int = 1
    column_count: int | None = None

    @property
    def name(self) -> str:
        suffix = f"x{self.column_count}" if self.column_count else ""
        return f"{self.shape}-{self.row_count}{suffix}-{self.file_count}-{self.file_format}"

    @property
    def directory(self) -> Path:
        return DATA_DIRECTORY / self.name

    @property
    def paths(self) -> list[str]:
        return [
            str(self.directory / f"part-{index:05}.{self.file_format}")
            for index in range(self.file_count)
        ]

    @property
    def pattern(self) -> str:
        return str(self.directory / f"part-*.{self.file_format}")

    @property
    def summary_path(self) -> Path:
        """The summary of the generated rows. It is written last, so it marks a complete input."""
        return self.directory / "summary.json"

    @property
    def size(self) -> int:
        """The input size, comparable only between inputs of the same shape."""
        return self.row_count * (self.column_count or 1)

    def with_format(self, file_format: str) -> "InputSpec":
        return replace(self, file_format=file_format)

    def scale(self, factor: float) -> "InputSpec":
        """Multiply the counts by `factor`, without reducing any below its minimum."""

        def scale_count(count: int, minimum: int) -> int:
            return max(round(count * factor), min(count, minimum))

        return replace(
            self,
            row_count=scale_count(self.row_count, 100),
            file_count=scale_count(self.file_count, 100),
            column_count=self.column_count and scale_count(self.column_count, 8),
        )
