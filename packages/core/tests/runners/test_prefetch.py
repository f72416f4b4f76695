import threading

import pytest

from spanwise.core import prefetch


@pytest.mark.parametrize("enabled", [True, False])
def test_items_after_the_first_use_another_thread_only_if_enabled(enabled):
    items = ((index, threading.get_ident()) for index in range(3))
    results = [
        (i, thread != threading.get_ident()) for i, thread in prefetch(items, lambda: enabled)
    ]
    assert results == [(0, False), (1, enabled), (2, enabled)]


def test_producer_error_is_raised_after_the_previous_items():
    items = prefetch(1 // divisor for divisor in (1, 2, 0))
    assert [next(items), next(items)] == [1, 0]
    with pytest.raises(ZeroDivisionError):
        next(items)
