"""Retries of storage requests, and conversion of each client's exceptions to `StorageError`."""

import errno
import random
import re
import time
from collections.abc import Callable

from spanwise.core._errors import SpanwiseError, StorageError

MAX_ATTEMPTS = 30
INITIAL_BACKOFF_SECONDS = 0.25
RETRY_TIMEOUT_SECONDS = 120
"""No retry starts later than this after the first failure."""
_MAX_BACKOFF_SECONDS = 8
_MAX_UNRESPONSIVE_ATTEMPTS = 6

# The buckets and hosts that have answered since their retries were last exhausted. One of these
# that fails is probably restarting. Any other is probably misconfigured, so it fails sooner.
_responsive_origins: set[str] = set()

_TRANSIENT_HTTP_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_TRANSIENT_ERRNOS = frozenset(
    {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.EHOSTUNREACH, errno.ENETUNREACH}
)
# By name, since aiohttp and Azure's SDK are optional. None derives from ConnectionError.
_TRANSIENT_CLASS_NAMES = frozenset(
    {"ClientPayloadError", "ServerDisconnectedError", "ServiceResponseError"}
)
# Arrow's S3 client raises a bare OSError, with the error code only in the message.
_TRANSIENT_S3_ERROR = re.compile(
    r"AWS Error (SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|NETWORK_CONNECTION"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (408|429|5\d\d)\))"
)


def call_with_retries[Result](request: Callable[[], Result], url: str, participle: str) -> Result:
    """Call the idempotent `request`, retrying transient errors with exponential backoff.

    Args:
        request: One attempt.
        url: The target of `request`.
        participle: For the error message, such as `read` in `s3://bucket/key cannot be read`.

    Raises:
        FileNotFoundError: If the path does not exist.
        StorageError: If the error is permanent, or the retries are exhausted.
    """
    origin = "/".join(url.split("/")[:3])
    max_attempts = MAX_ATTEMPTS
    if origin not in _responsive_origins:
        max_attempts = min(max_attempts, _MAX_UNRESPONSIVE_ATTEMPTS)
    attempt_count, deadline = 0, None
    while True:
        attempt_count += 1
        try:
            result = request()
        except (SpanwiseError, FileNotFoundError, MemoryError):
            raise
        except Exception as error:  # Each fsspec driver has its own exception classes.
            deadline = deadline or time.monotonic() + RETRY_TIMEOUT_SECONDS
            if is_exhausted := attempt_count >= max_attempts or time.monotonic() > deadline:
                _responsive_origins.discard(origin)
            if is_exhausted or not _is_transient(error):
                attempts = f" after {attempt_count} attempts" if attempt_count > 1 else ""
                message = f"{url} cannot be {participle}{attempts}: {_format_error(error)}"
                raise StorageError(message) from error
            backoff = min(INITIAL_BACKOFF_SECONDS * 2 ** (attempt_count - 1), _MAX_BACKOFF_SECONDS)
            time.sleep(max(backoff * random.uniform(0.5, 1), _get_retry_after_seconds(error)))
        else:
            _responsive_origins.add(origin)
            return result


def _get_retry_after_seconds(error: Exception) -> int:
    value = str((getattr(error, "headers", None) or {}).get("Retry-After"))
    return min(int(value), RETRY_TIMEOUT_SECONDS) if value.isdecimal() else 0


def _get_http_status(error: BaseException) -> int | None:
    """Return the response status, under the attribute names of aiohttp, Azure's SDK and gcsfs."""
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in statuses if isinstance(status, int) and status >= 400), None)


def _is_transient(error: BaseException) -> bool:
    if status := _get_http_status(error):
        return status in _TRANSIENT_HTTP_STATUSES
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or (isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS)
        or any(cls.__name__ in _TRANSIENT_CLASS_NAMES for cls in type(error).__mro__)
        or _TRANSIENT_S3_ERROR.search(str(error)) is not None
        or (error.__cause__ is not None and _is_transient(error.__cause__))
    )


def _format_error(error: Exception) -> str:
    if (status := _get_http_status(error)) in (401, 403):
        return f"access denied (HTTP status {status}); check the credentials and permissions"
    return str(error) or type(error).__name__
