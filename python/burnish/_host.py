"""The callbacks that the core uses while a job runs in this process."""

import re
import sys
from typing import Any

from burnish._companion.lifecycle import Hooks
from burnish._companion.server import Server

DETAIL, NOTE, WARNING = range(3)
ARGUMENTS = {
    "--config": "config",
    "--dataset": "dataset",
    "--dvc-repository": "dvc_data_repository",
    "--eval-samples": "eval_samples",
    "--expert-tokens all": "moe_calibrate_all_experts",
    "--fit": "fit",
    "--keep-quantized": "keep_quantized=True",
    "--max-kl inf; to replace it, pass --overwrite": "max_kl=math.inf",
    "--max-kl": "max_kl",
    "--memory": "memory",
    "--mtp": "mtp=True",
    "--output": "output_dir",
    "--runtime none": 'runtime="none"',
    "--runtime transformers": 'runtime="transformers"',
    "--runtime vllm": 'runtime="vllm"',
    "--runtime": "runtime",
    "--samples": "num_calibration_samples",
    "--seq-len": "max_seq_length",
    "--split": "splits",
    "--steps": "steps",
    "--subset": "dataset_config_name",
    "--teacher": "teacher",
    "--text-column": "text_column",
    "Copy the processor's files there": "Pass `processor`",
    "Copy the tokenizer's files there": "Pass `tokenizer`",
}


def reworded(message: str) -> str:
    """Replaces the command-line flags in a core message with the arguments of `oneshot`."""
    return re.sub("|".join(ARGUMENTS), lambda flag: ARGUMENTS[flag[0]], message)


class Host:
    """Holds a job's settings, and receives the core's log messages, progress and requests."""

    def __init__(self, least_level: int, hooks: Hooks | None = None, threads: int = 0) -> None:
        self.answer = Server(hooks).answer
        self.least_level = least_level
        self.threads = threads
        self.device = "cpu"
        self.memory = ""
        # If set, the output gets this processor in place of the model's.
        self.processor_folder = ""
        self.bar: Any = None

    def say(self, level: int, message: str) -> None:
        from tqdm.auto import tqdm

        if level >= self.least_level:
            tqdm.write(("warning: " if level == WARNING else "") + message, file=sys.stderr)

    def log(self, level: int, message: list[int]) -> None:
        self.say(level, reworded(bytes(message).decode(errors="replace")))

    def progress(self, fraction: float, activity: str) -> None:
        from tqdm.auto import tqdm

        if self.least_level > NOTE:
            return
        if self.bar is None:
            self.bar = tqdm(total=1000, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
        self.bar.set_description_str(activity, refresh=False)
        self.bar.update(int(1000 * fraction) - self.bar.n)

    def finish(self, done: bool) -> None:
        if self.bar is not None:
            if done:
                self.progress(1, "done")
            self.bar.close()
        self.least_level = max(self.least_level, WARNING)
