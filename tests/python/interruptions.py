"""Interrupts jobs, and checks that the same command then resumes and writes the same files."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXECUTABLE = ROOT / ".venv" / "bin" / "burnish"
FAULTS = ROOT / "build" / "release" / "tests" / "libburnish_faults.so"
UNFINISHED = ".burnish-unfinished"


def contents_of(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


class Job:
    """A command, given without -o, and the files that it writes when it is not interrupted."""

    def __init__(self, scratch, *arguments, executable=EXECUTABLE):
        self.out = scratch / "stopped"
        self.command = [str(word) for word in (executable, *arguments, "-o", self.out)]
        start = time.perf_counter()
        result = self.run()
        self.seconds = time.perf_counter() - start
        assert result.returncode == 0, result.stderr
        self.expected = contents_of(self.out)
        self.clear()

    def clear(self):
        shutil.rmtree(self.out)
        shutil.rmtree(f"{self.out}.training-state", ignore_errors=True)

    def run(self, *flags, fault=None):
        preload = {"LD_PRELOAD": str(FAULTS), "BURNISH_FAULT": fault} if fault else {}
        command = [*self.command, *map(str, flags)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | preload)

    def differing(self):
        found = contents_of(self.out)
        return sorted(
            name for name in found | self.expected if found.get(name) != self.expected.get(name)
        )

    def loads(self):
        """Returns whether the output has a config.json. If it has one, it must be complete."""
        if not (self.out / "config.json").exists():
            return False
        assert [name for name in self.differing() if not name.startswith(UNFINISHED)] == []
        return True

    def finish(self, *flags):
        """Runs the job to its end, checks the files against the expected ones, and deletes them."""
        complete = self.loads()
        result = self.run(*flags)
        assert result.returncode == 0 or (complete and "finished model" in result.stderr), result
        assert contents_of(self.out) == self.expected, self.differing()
        self.clear()
        return result

    def kill_after(self, seconds, how=signal.SIGKILL):
        """Signals the job after a delay. Returns its messages, or None if it had finished."""
        with subprocess.Popen(
            self.command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            time.sleep(seconds)
            process.send_signal(how)
            messages = process.stderr.read()
        assert process.returncode in (0, -how), messages
        return messages if process.returncode != 0 else None


def kill_at_random(job, kills, random):
    """Kills the job `kills` times at random moments, and up to three times before it finishes."""
    while kills > 0:
        for _ in range(random.randint(1, min(kills, 3))):
            how = random.choice([signal.SIGKILL, signal.SIGINT])
            kills -= job.kill_after(random.uniform(0, job.seconds), how) is not None
            if job.loads():
                break
        job.finish()


def inject_everywhere(job, action, kind, stride=1):
    """Injects a fault into every `stride`-th call of one kind, each in a run of its own.

    The job must resume after each fault. Returns the number of faults.
    """
    count = 0
    while (
        "[the fault]" in (result := job.run(fault=f"{action} {kind} {1 + count * stride}")).stderr
    ):
        assert result.returncode == (3 if action == "fail" else -signal.SIGKILL), result.stderr
        assert "internal error" not in result.stderr
        job.finish()
        count += 1
    job.finish()
    return count
