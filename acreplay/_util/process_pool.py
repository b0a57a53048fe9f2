"""Maps a function over items in worker processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.context import SpawnContext, SpawnProcess
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from acreplay.errors import AcreplayError

_start_lock = threading.Lock()


class _WorkerProcess(SpawnProcess):
    """Does not import the caller's script, which therefore needs no `__main__` guard."""

    def start(self) -> None:
        with _start_lock:
            main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main_module


class _WorkerContext(SpawnContext):
    """Spawns its workers by default, because a fork would copy the locks of other threads."""

    def __init__(self, *, may_fork: bool) -> None:
        self.processes: list[BaseProcess] = []
        self._forks = may_fork and can_fork()

    def get_start_method(self, allow_none: bool = False) -> str:
        """For `fork`, the executor starts all workers before it starts its own thread."""
        return "fork" if self._forks else "spawn"

    def Process(self, **arguments: Any) -> BaseProcess:  # type: ignore[override]
        process_class = (
            multiprocessing.get_context("fork").Process if self._forks else _WorkerProcess
        )
        self.processes.append(process := process_class(**arguments))
        return process


def can_fork() -> bool:
    """Return whether this process has one thread, counting those of extensions such as gRPC."""
    try:
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False


def can_start_processes() -> bool:
    """A daemonic process, such as a worker of `multiprocessing.Pool`, can have no children."""
    return not multiprocessing.current_process().daemon


@contextmanager
def open_process_pool(
    process_count: int, advice: str = "with fewer --jobs", *, may_fork: bool = False
) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool. At the end of the block, send SIGTERM to its workers and wait for them.

    `may_fork` lets workers skip their imports. It requires that no log is open.
    """
    context = _WorkerContext(may_fork=may_fork)
    pool = ProcessPoolExecutor(process_count, context, _initialize_worker)
    try:
        yield pool
    except BrokenProcessPool:
        message = f"A worker process was killed. Run the command again {advice}."
        raise AcreplayError(message) from None
    finally:
        for process in context.processes:
            if process.pid:
                process.terminate()
        pool.shutdown(cancel_futures=True)


def map_in_processes[T, R](
    function: Callable[[T], R],
    items: list[T],
    process_count: int,
    *,
    works_locally: bool = False,
    may_fork: bool = False,
) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, with a bounded number pending.

    With `works_locally`, this process also applies `function` whenever the workers are busy.
    """
    advice = "with more memory" if works_locally else "with fewer --jobs"
    pending: deque[Future[R]] = deque()
    max_running = 4 * process_count
    max_pending = 8 * max_running if works_locally else max_running
    with open_process_pool(min(process_count, len(items)), advice, may_fork=may_fork) as pool:
        for item in items:
            if works_locally and sum(not future.done() for future in pending) >= max_running:
                pending.append(Future())
                pending[-1].set_result(function(item))
            else:
                pending.append(pool.submit(function, item))
            while len(pending) > max_pending or (works_locally and pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _initialize_worker() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # A fork inherits the handlers.
        signal.signal(signal_number, signal.SIG_DFL)
    threading.Thread(target=_terminate_after_parent, daemon=True).start()


def _terminate_after_parent() -> None:
    """A worker whose parent was killed would otherwise wait for a task forever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
