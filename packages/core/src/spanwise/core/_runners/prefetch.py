"""Iteration that produces the next item on a background thread."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context


def prefetch[Item](
    items: Iterable[Item], should_prefetch: Callable[[], bool] = lambda: True
) -> Generator[Item]:
    """Yield `items`, producing each on another thread while the caller processes the previous one.

    Close the generator before closing the resource that `items` reads from.

    Args:
        items: The items, none of which may be None.
        should_prefetch: Called before each yield. If it returns false, the next item is produced
            on demand, on the calling thread.
    """
    iterator, context = iter(items), copy_context()

    def read_next() -> Item | None:
        return next(iterator, None)

    with ThreadPoolExecutor(1, thread_name_prefix="spanwise") as pool:
        item = read_next()
        while item is not None:
            future = pool.submit(context.run, read_next) if should_prefetch() else None
            yield item
            item = future.result() if future else read_next()
