"""Working in a child process, which can be killed and whose output goes nowhere.

A thread would not do: PIQP holds the interpreter lock and has no time limit, ECOS, OSQP and SCS replace the
process's handler of Ctrl-C, and silencing C code means redirecting the output of every thread. Workers are
started afresh, since a fork can deadlock in the thread pool of a numerical library, and are kept for the next solve.
"""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from queue import SimpleQueue
from typing import IO, TypeAlias, TypeVar, cast

from optdsl.conic.program import Claim, ConeProgram, Iterate, Settings
from optdsl.diagnostics import error
from optdsl.solvers.solver import Run

T = TypeVar("T")
_Observer: TypeAlias = Callable[[Iterate], None]
_Job: TypeAlias = Callable[..., object]
_Reply: TypeAlias = tuple[object] | MemoryError | str  # a result, or the text of any other exception

# How long past the deadline a library has to stop by itself and hand over its best point.
_GRACE_SECONDS = 0.5
_START = "import sys; sys.path[:] = sys.argv[1:]; from optdsl.solvers.worker import serve; serve()"


class Worker:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        self.requests = cast(IO[bytes], self.process.stdin)
        self.replies = cast(IO[bytes], self.process.stdout)

    def ask(self, job: _Job, deadline: float = inf, observe: _Observer | None = None) -> _Reply:
        """Raises `ChildProcessError` if the process is killed at the deadline, or dies."""
        patience = deadline + _GRACE_SECONDS - time.monotonic()
        timer = threading.Timer(patience, self.process.kill)
        try:
            if patience < threading.TIMEOUT_MAX:
                timer.start()
            _send((job, observe is not None), self.requests)
            while isinstance(reply := pickle.load(self.replies), Iterate):
                assert observe
                observe(reply)
            return cast(_Reply, reply)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ChildProcessError from None
        finally:
            timer.cancel()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.replies.close()
        with suppress(OSError):  # part of a request may be unsent
            self.requests.close()


# By process id, so that a forked process leaves its parent's workers alone.
_idle: defaultdict[int, list[Worker]] = defaultdict(list)


def solve_in_worker(run: Run, program: ConeProgram, settings: Settings) -> Claim:
    job = partial(_solve, run, program, settings.tolerance, settings.deadline)
    claim = run_in_worker(job, settings.deadline, settings.observe)
    return claim or Claim("limit" if time.monotonic() >= settings.deadline else "inaccurate")


def _solve(
    run: Run, program: ConeProgram, tolerance: float, deadline: float, observe: _Observer | None = None
) -> Claim:
    try:
        return run(program, Settings(tolerance, deadline, observe))
    except (ValueError, ArithmeticError):  # a breakdown, or a factor too large for C++ or NumPy to index
        return Claim("inaccurate")


def run_in_worker(job: Callable[..., T], deadline: float, observe: _Observer | None = None) -> T | None:
    """`job()` or `job(observe)`, which must be picklable; None if the worker was killed at the deadline, or crashed.

    Each of several threads gets a worker of its own.
    """
    worker = _available_worker()
    try:
        reply = worker.ask(job, deadline, observe)
    except ChildProcessError:
        worker.stop()
        return None
    except BaseException:
        worker.stop()
        raise
    if time.monotonic() < deadline + _GRACE_SECONDS and not isinstance(reply, MemoryError):
        _idle[os.getpid()].append(worker)
    else:  # the timer may have fired after the reply, or the next solver needs the memory
        worker.stop()
    if isinstance(reply, MemoryError):
        raise reply
    if isinstance(reply, str):
        raise error("solver", f"the solver could not run: {reply}", hint="check its installation, or choose another")
    return cast(T, reply[0])


def _available_worker() -> Worker:
    while True:
        try:
            worker = _idle[os.getpid()].pop()
        except IndexError:
            return Worker()
        if worker.process.poll() is None:
            return worker
        worker.stop()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()


def _send(message: object, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve() -> None:
    """The worker's side: answer requests until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: SimpleQueue[tuple[_Job, bool]] = SimpleQueue()

    def listen() -> None:
        """Listening during a solve too ends the worker when its parent dies."""
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job, is_observed = requests.get()
        _send(_answer(partial(job, partial(_send, stream=replies)) if is_observed else job), replies)
        del job  # an idle worker should not hold the data


def _answer(job: _Job) -> _Reply:
    try:
        return (job(),)
    except MemoryError:
        return MemoryError()
    except Exception as failure:  # such as a missing licence
        return f"{type(failure).__name__}: {failure}"
