"""One GPTQ solve of a 4096 x 4096 layer by llm-compressor and by Burnish, in alternation.

Both start from the same weight and a finished Hessian. Burnish's time includes fitting the scales.
"""

import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import torch
from common import TOOLS, describe_machine, heading, measure, row, times
from compressed_tensors.quantization import QuantizationArgs
from kernels import floors
from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight
from safetensors.torch import load_file, save_file

SIZE = 4096
GROUP = 128
ROUNDS = 5


def peer_solve(weight: torch.Tensor, hessian: torch.Tensor) -> tuple[float, torch.Tensor]:
    args = QuantizationArgs(num_bits=4, group_size=GROUP, actorder="weight")
    scale = weight.reshape(SIZE, -1, GROUP).abs().amax(-1) / 7.5
    zero = torch.zeros_like(scale, dtype=torch.int8)
    weights, hessians = weight[None].clone(), hessian[None].clone()
    start = time.perf_counter()
    rounded = quantize_weight(weights, hessians, scale[None], zero[None], None, args)[0][0]
    seconds = time.perf_counter() - start
    return seconds, (rounded / scale.repeat_interleave(GROUP, dim=1)).round()


def main() -> None:
    torch.manual_seed(0)
    weight = 0.02 * torch.randn(SIZE, SIZE)
    shared = torch.randn(2 * SIZE, 256) @ torch.randn(256, SIZE) / 16
    inputs = (torch.randn(2 * SIZE, SIZE) + shared) * torch.randn(SIZE).mul(0.5).exp()
    hessian = inputs.T @ inputs

    peer_times, our_times = [], []
    with tempfile.TemporaryDirectory() as scratch:
        problem, codes = Path(scratch) / "problem", Path(scratch) / "codes"
        save_file({"weight": weight, "inputs": inputs}, problem)
        for _ in range(ROUNDS):
            seconds, expected = peer_solve(weight, hessian)
            peer_times.append(seconds)
            codes.unlink(missing_ok=True)
            report = measure(TOOLS / "burnish_solve", problem, codes).report
            our_times.append(report["seconds"])
        agreement = (load_file(codes)["codes"] == expected).double().mean().item()

    peer, ours = statistics.median(peer_times), statistics.median(our_times)
    # The FLOPs are those of the Cholesky factorization and of the column updates.
    floor = (SIZE**3 / 3 + SIZE**3) / floors()["multiplying"][-1]
    print(f"{describe_machine()}, beside llmcompressor {version('llmcompressor')}.")
    heading(
        "llm-compressor, s", "Burnish, s", "Speedup", "Time at peak FLOP/s, s", "Codes that agree"
    )
    row(peer, ours, times(peer / ours), floor, f"{agreement:.2%}")


if __name__ == "__main__":
    main()
