"""Applies one function to many items, in worker processes."""

import itertools
import queue
from collections.abc import Callable, Generator, Iterable
from typing import Any

from identbox.common.errors import IdentboxError
from identbox.execution.worker import Connection, Message, Worker, log_tail


def map_in_workers(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    workers: int,
    check: Callable[[], None] | None = None,
) -> Generator[Any, None, None]:
    """Yield the function's result for each item, in the order in which they finish.

    An item is taken only when a worker is free. Each worker first calls `check`, which may raise. With one
    worker, all runs in this process. Nothing is tried again.
    """
    if workers == 1:
        yield from map(function, items)
        return
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    remaining, started, busy = iter(items), [], set()
    try:
        for item in itertools.islice(remaining, workers):
            started.append(worker := Worker(serve, inbox))
            busy.add(worker)
            worker.send((function, check))
            worker.send(item)
        while busy:
            try:
                worker, kind, content = inbox.get(timeout=1)  # on Windows, only this lets Ctrl-C through
            except queue.Empty:
                continue
            if kind == "error":
                raise content
            if kind == "exited":
                raise IdentboxError(f"a worker crashed. Its log ends:\n{log_tail(worker.log)}")
            busy.remove(worker)
            for item in itertools.islice(remaining, 1):
                busy.add(worker)
                worker.send(item)
            yield content
    finally:
        for worker in started:
            worker.stop()


def serve(connection: Connection) -> None:
    """Run in a worker: receive the function, then answer each item with its result."""
    function, check = connection.receive()
    if check:
        check()
    while True:
        connection.send("result", function(connection.receive()))
