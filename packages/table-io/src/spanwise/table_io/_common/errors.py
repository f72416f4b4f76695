"""Distinguishing corrupt data from failures of storage or memory."""

import contextlib
import errno
import re
from collections.abc import Iterator

import pyarrow as pa

from spanwise.core import DataError, SpanwiseError, StorageError

type ErrorTypes = tuple[type[Exception], ...]

ARROW_DECODE_ERRORS: ErrorTypes = (pa.ArrowException, OSError, UnicodeDecodeError)
"""What Arrow raises for corrupt data. It also raises the first two for other failures."""

# Thrift, the codecs and Arrow's thread pool report a failed allocation only in the message.
_ALLOCATION_FAILURE = re.compile(
    r"bad_alloc|not enough memory|insufficient memory|Failed to launch worker thread"
)


@contextlib.contextmanager
def wrap_decode_errors(
    message: str, error_types: ErrorTypes = ARROW_DECODE_ERRORS
) -> Iterator[None]:
    """Convert `error_types` to a `DataError` that starts with `message`.

    I/O and memory errors propagate, also if a decoder has wrapped them in an error of its own.
    """
    try:
        yield
    except SpanwiseError:
        raise
    except error_types as error:
        for cause in (error, error.__cause__, error.__context__):
            if isinstance(cause, MemoryError | StorageError) or _is_system_error(cause):
                assert cause is not None
                raise cause from cause.__cause__
        if _ALLOCATION_FAILURE.search(str(error)):
            raise MemoryError(str(error)) from error
        raise DataError(f"{message}: {str(error) or type(error).__name__}") from error


def _is_system_error(error: BaseException | None) -> bool:
    """Decoders set no errno. EINVAL results from seeking to a corrupt, negative offset."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
