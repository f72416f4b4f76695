"""The epoch and the start position, shared with the worker processes of a PyTorch `DataLoader`."""

import ctypes
import multiprocessing
import multiprocessing.context
from typing import Any


class _Fields(ctypes.Structure):
    _fields_ = (
        ("epoch", ctypes.c_int64),
        ("start", ctypes.c_int64),
        ("workers_started", ctypes.c_bool),
        ("workers_finished", ctypes.c_bool),
    )


class SharedCursor:
    """Lives in shared memory, so that `set_epoch` reaches persistent workers.

    A child process shares it with its parent. Any other pickle or deep copy is independent.
    """

    def __init__(self, epoch: int = 0, start: int = 0) -> None:
        self.fields: Any = multiprocessing.RawValue(_Fields, epoch, start)

    def move_to(self, epoch: int, start: int) -> None:
        fields = self.fields
        fields.epoch, fields.start = epoch, start
        fields.workers_started = fields.workers_finished = False

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedCursor, (self.fields.epoch, self.fields.start)
        return object.__new__, (SharedCursor,), vars(self)
