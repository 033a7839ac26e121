"""Runs each task in a forked process, so that it starts with the imports done and leaves nothing.

Import the runtimes first (each loader's `prepare`), and do no multithreaded work before forking.
"""

import gc
import os
import pickle
import signal
import tempfile
import time
import traceback
from dataclasses import dataclass
from typing import Any


@dataclass
class Outcome:
    value: Any = None
    error: str | None = None  # The exception's class and text, or how the process ended.
    place: str | None = None  # The file and line that raised it.
    trace: str = ""
    seconds: float = 0.0


def attempt(function):
    """Returns the Outcome of a call in this process."""
    try:
        return Outcome(function())
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename.rpartition('site-packages/')[2]}:{frame.lineno}"
        text = f"{type(error).__name__}: {error}"
        return Outcome(error=text, place=place, trace=traceback.format_exc())


def _start(function, task, timeout, quiet):
    answer = tempfile.TemporaryFile()  # noqa: SIM115
    if pid := os.fork():
        return pid, answer
    try:
        gc.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(timeout)
        if quiet:
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        pickle.dump(attempt(lambda: function(task)), answer)
        answer.flush()
    finally:
        os._exit(0)


def _read(answer, status):
    with answer:
        answer.seek(0)
        if not os.WIFSIGNALED(status):
            return pickle.load(answer)
    if os.WTERMSIG(status) == signal.SIGALRM:
        return Outcome(error="TimeoutError: the task ran out of time")
    return Outcome(error=f"Crash: {signal.strsignal(os.WTERMSIG(status))}")


def each(function, tasks, *, workers=1, timeout=120, quiet=True):
    """Yields `(task, Outcome)` for `function(task)`, in the order in which the tasks end."""
    gc.freeze()
    waiting, running = list(tasks)[::-1], {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                task = waiting.pop()
                pid, answer = _start(function, task, timeout, quiet)
                running[pid] = task, answer, time.monotonic()
            for pid in list(running):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    task, answer, start = running.pop(pid)
                    outcome = _read(answer, status)
                    outcome.seconds = time.monotonic() - start
                    yield task, outcome
            time.sleep(0.003)
    finally:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
