"""`BatchLoader`: its arguments, its position in an epoch, and its checkpoints."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa

from spanwise.core import Columns, ConfigError, DataError, Paths, get_thread_limit
from spanwise.core.fs.checksums import compute_checksum
from spanwise.core.options import check_choice, check_integer
from spanwise.loader._batches.builder import BatchBuilder, Transform, is_training_split
from spanwise.loader._batches.frameworks import get_framework_converter
from spanwise.loader._cursor import SharedCursor
from spanwise.loader._order.schedule import Schedule
from spanwise.loader._order.shuffle import EpochOrder
from spanwise.loader._prefetch import iter_epoch
from spanwise.loader._storage.cache import BlockCache
from spanwise.loader._storage.opener import DatasetOpener

_STATE_FORMAT_VERSION = 1
_BLOCKS_PER_BUFFER = 512
_MAX_DEFAULT_THREADS = 8
_MAX_EPOCH = 2**62


class BatchLoader:
    """An iterable over the batches of one epoch. A completed iteration advances the epoch.

    The order of rows depends only on the data, `seed`, `buffer_bytes` and the epoch. Each row is
    yielded once per epoch across all ranks, and across the workers of a PyTorch `DataLoader`.

    Args:
        path: A dataset's directory, or plain TFRecord or Parquet files: a path, URL, glob or list.
        split: A split expression, such as `train`, `train[:10%]` or `train+eval`.
        batch_size: The number of rows in a batch of one rank.
        shuffle: False for the stored order.
        seed: The seed of the order. It must be the same on every rank.
        columns: The columns to read; by default, all. They are the input of `transform`.
        transform: An object whose `apply(table)` maps an Arrow table row by row.
        format: `arrow` yields record batches; the others yield dicts of arrays.
        rank: The index of this process, from 0 to `world_size - 1`.
        world_size: The number of training processes.
        drop_remainder: Whether to omit a last step of fewer than `batch_size * world_size` rows.
        version: The version to open: the current one, or one that the output retains.
        ragged: The form of variable-length lists: padded with lengths, or values and offsets.
        max_lengths: The length to which each of these list columns is truncated and padded.
        null_masks: Columns that get a null mask at every list depth.
        images: The (height, width, channels) to which the images at each of these keys are
            decoded. A key is a column, or a path into its structs such as `steps/image`.
        training: Passed to `transform.apply` if it has that parameter. By default, whether
            `split` selects only rows of `train`.
        schema: The Arrow or TensorFlow Metadata schema of plain TFRecord files.
        buffer_bytes: The size of the shuffle buffer. The next one is read while one is in use.
        threads: The number of threads that build batches; by default, one per core, up to 8.
        cache_directory: The local directory for block indexes and random-access copies.

    Raises:
        ConfigError: If an argument is invalid.
        DataError: If the data is absent, empty or corrupt, or is not the expected `version`.
    """

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        seed: int = 0,
        columns: Columns = None,
        transform: Transform | None = None,
        format: Literal["numpy", "torch", "jax", "arrow"] = "numpy",
        rank: int = 0,
        world_size: int = 1,
        drop_remainder: bool = False,
        version: str | None = None,
        ragged: Literal["padded", "offsets"] = "padded",
        max_lengths: Mapping[str, int] | None = None,
        null_masks: Collection[str] = (),
        images: Mapping[str, Sequence[int]] | None = None,
        training: bool | None = None,
        schema: Any = None,
        buffer_bytes: int = 128 << 20,
        threads: int | None = None,
        cache_directory: str | os.PathLike[str] | None = None,
    ) -> None:
        check_choice("shuffle", shuffle, (True, False))
        check_choice("drop_remainder", drop_remainder, (True, False))
        batch_size = check_integer("batch_size", batch_size, 1)
        world_size = check_integer("world_size", world_size, 1)
        rank = check_integer("rank", rank, 0, world_size - 1)
        self._seed, self._shuffle = check_integer("seed", seed, 0), bool(shuffle)
        self._buffer_bytes = check_integer("buffer_bytes", buffer_bytes, _BLOCKS_PER_BUFFER)
        self._threads = None if threads is None else check_integer("threads", threads, 1)
        self._split, self._format = str(split), format
        self._dataset = DatasetOpener(
            path=path,
            split=self._split,
            columns=columns,
            schema=schema,
            version=version,
            cache=BlockCache(cache_directory),
            block_bytes=self._buffer_bytes // _BLOCKS_PER_BUFFER,
        ).open_dataset()
        self._builder = BatchBuilder(
            self._dataset,
            format=format,
            transform=transform,
            training=is_training_split(self._split) if training is None else training,
            ragged=ragged,
            max_lengths=max_lengths,
            null_masks=null_masks,
            images=images,
        )
        self._schedule = Schedule(
            row_count=self._dataset.row_count,
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            drop_remainder=drop_remainder,
        )
        self._cursor = SharedCursor()
        self._completed_steps = 0
        self._active_iteration: object = None
        get_framework_converter(format)
        if torch_data := sys.modules.get("torch.utils.data"):
            torch_data.IterableDataset.register(BatchLoader)

    @property
    def version(self) -> str:
        """The `version` in the output's `run.json`, or else a hash of the files' checksums."""
        return self._dataset.metadata.version

    @property
    def schema(self) -> pa.Schema:
        """The schema of the columns that are read, before `transform`."""
        return self._dataset.metadata.schema

    @property
    def num_rows(self) -> int:
        """The number of rows in the split, for all ranks together."""
        return self._dataset.row_count

    @property
    def epoch(self) -> int:
        """The epoch of the current or next iteration."""
        return int(self._cursor.fields.epoch)

    def __len__(self) -> int:
        """Return the number of steps in a whole epoch, which is the same on every rank."""
        return self._schedule.step_count

    def __iter__(self) -> Iterator[Any]:
        """Iterate from the start of the epoch, or from the position of a loaded state."""
        schedule = self._get_remaining_schedule()
        torch_data = sys.modules.get("torch.utils.data")
        if worker := torch_data and torch_data.get_worker_info():
            schedule = replace(schedule, worker_index=worker.id, worker_count=worker.num_workers)
            return self._iterate_in_worker(schedule)
        self._move_to(self.epoch, schedule.start)
        self._active_iteration = token = object()
        return self._iterate_in_process(schedule, self.epoch, token)

    def set_epoch(self, epoch: int) -> None:
        """Select the order of `epoch`. If it is the current epoch, a loaded position is kept."""
        epoch = check_integer("epoch", epoch, 0, _MAX_EPOCH)
        self._move_to(epoch, self._cursor.fields.start if epoch == self.epoch else 0)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """Return the position after the last yielded batch as JSON values, equal on every rank.

        Args:
            steps: The number of batches of this iteration that the caller has consumed. It is
                required if something else reads ahead, as the workers of a `DataLoader` do.
        """
        schedule = self._get_remaining_schedule()
        if steps is None and self._cursor.fields.workers_started:
            raise ConfigError(
                "DataLoader workers read ahead in other processes, so state_dict requires "
                "steps: the number of batches consumed in this iteration"
            )
        steps = self._completed_steps if steps is None else steps
        position = schedule.get_position(check_integer("steps", steps, 0, schedule.step_count))
        return self._describe_order() | {"epoch": self.epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue from `state`, at any `batch_size` and `world_size`.

        Raises:
            DataError: If `state` belongs to another version of the data.
            ConfigError: If `state` is malformed, or belongs to another split or order.
        """
        expected = self._describe_order()
        if not isinstance(state, Mapping) or not state.keys() >= {*expected, "epoch", "position"}:
            raise ConfigError(f"state must be a result of state_dict, not {state!r}")
        for key, value in expected.items():
            if state[key] != value:
                error_class = DataError if key == "version" else ConfigError
                raise error_class(
                    f"the state has {key}={state[key]!r}, but this loader has {key}={value!r}; "
                    "its position does not apply to these rows"
                )
        self._move_to(
            check_integer("the state's epoch", state["epoch"], 0, _MAX_EPOCH),
            check_integer("the state's position", state["position"], 0, self.num_rows),
        )

    def _describe_order(self) -> dict[str, Any]:
        blocks = self._dataset.row_offsets.tobytes() + self._dataset.block_sizes.tobytes()
        return {
            "format_version": _STATE_FORMAT_VERSION,
            "version": self._dataset.metadata.content_id,
            "split": self._split,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "buffer_bytes": self._buffer_bytes,
            "block_checksum": compute_checksum(blocks),
        }

    def _get_remaining_schedule(self) -> Schedule:
        return replace(self._schedule, start=self._cursor.fields.start)

    def _move_to(self, epoch: int, start: int) -> None:
        self._cursor.move_to(epoch, start)
        self._completed_steps, self._active_iteration = 0, None

    def _iterate_in_process(self, schedule: Schedule, epoch: int, token: object) -> Iterator[Any]:
        """Yield batches, and track the position while this is the latest iteration."""
        for batch in self._iterate_batches(schedule, epoch):
            self._completed_steps += self._active_iteration is token
            yield batch
        if self._active_iteration is token:
            self._move_to(epoch + 1, 0)

    def _iterate_in_worker(self, schedule: Schedule) -> Iterator[Any]:
        fields = self._cursor.fields
        # Workers cannot advance the epoch, because they finish before the training loop does.
        is_first_worker = schedule.worker_index == 0
        if is_first_worker and fields.workers_finished and (self._shuffle or schedule.start):
            raise ConfigError(
                f"epoch {self.epoch} was already read; with DataLoader workers, "
                "call set_epoch on the BatchLoader before each iteration"
            )
        fields.workers_started = True
        yield from self._iterate_batches(schedule, self.epoch)
        if is_first_worker:
            fields.workers_finished = True

    def _iterate_batches(self, schedule: Schedule, epoch: int) -> Iterator[Any]:
        dataset, seed = self._dataset, self._seed if self._shuffle else None
        order = EpochOrder(
            dataset.row_offsets, dataset.block_sizes, self._buffer_bytes, seed, epoch
        )
        default_threads = min(get_thread_limit(), _MAX_DEFAULT_THREADS) // schedule.worker_count
        thread_count = self._threads or max(default_threads, 1)
        batches = iter_epoch(dataset, order, schedule, self._builder, thread_count)
        with contextlib.closing(batches):
            yield from map(get_framework_converter(self._format), batches)
