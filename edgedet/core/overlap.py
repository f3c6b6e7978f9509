"""Runs reading and writing in threads beside the caller's own work. OpenCV lets go of the GIL for both."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, repeat, takewhile
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def mapped(function: Callable[[T], R], items: Iterable[T], workers: int = 1) -> Generator[R, None, None]:
    """`map` in threads, in order. It runs only a few items ahead, so memory is bounded."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before is in use."""
    return chain.from_iterable(takewhile(bool, mapped(lambda _: list(islice(items, 1)), repeat(None))))
