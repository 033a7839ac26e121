"""Times packing and unpacking an 8192 x 8192 matrix, against compressed-tensors and memcpy.

Times are medians. Burnish and memcpy write to an existing array, except under "New array".
Every result must equal that of compressed-tensors.
"""

import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import torch
from common import ROOT, describe_machine, figure, heading, row, times

# llmcompressor pins a release of compressed-tensors, and `make bench` puts the newest here.
sys.path.insert(0, str(ROOT / ".venv-test" / "newest"))
sys.path.insert(0, str(ROOT / "python"))
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch.utils._pytree import tree_map

from burnish import arrays

SIZE = 8192
FORMATS = {"NVFP4A16": "nvfp4-pack-quantized", "W4A16": "pack-quantized"}


def timed(action: Callable[[], Any], rounds: int) -> tuple[float, Any]:
    times = []
    for _ in range(rounds):
        result = None
        start = time.perf_counter()
        result = action()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), result


def time_memcpy(source: torch.Tensor, threads: int) -> float:
    target = source.clone()
    pieces = list(zip(target.chunk(threads), source.chunk(threads), strict=True))

    def copy(piece: tuple[torch.Tensor, torch.Tensor]) -> None:
        ctypes.memmove(piece[0].data_ptr(), piece[1].data_ptr(), piece[0].nbytes)

    with ThreadPoolExecutor(threads) as pool:
        return timed(lambda: list(pool.map(copy, pieces)), 15)[0]


def peer_pack(weight: torch.Tensor, preset: str) -> dict[str, torch.Tensor]:
    scheme = preset_name_to_scheme(preset, ["Linear"])
    groups = weight.unflatten(1, (-1, scheme.weights.group_size))
    low, high = groups.amin(-1), groups.amax(-1)
    state = {"weight": weight}
    if preset == "NVFP4A16":
        state["weight_global_scale"] = generate_gparam(low.min(), high.max())
    global_scale = state.get("weight_global_scale")
    state["weight_scale"] = calculate_qparams(low, high, scheme.weights, global_scale)[0]
    return BaseCompressor.get_value_from_registry(FORMATS[preset]).compress(state, scheme)


def peer_unpack(tensors: dict[str, torch.Tensor], preset: str) -> torch.Tensor:
    compressor = BaseCompressor.get_value_from_registry(FORMATS[preset])
    return compressor.decompress(tensors, preset_name_to_scheme(preset, ["Linear"]))["weight"]


def main() -> None:
    torch.manual_seed(0)
    weight = (0.02 * torch.randn(SIZE, SIZE)).bfloat16()
    cores = len(os.sched_getaffinity(0))
    print(f"{describe_machine()}, beside compressed-tensors {version('compressed-tensors')}.")
    print(f"`memcpy` on all cores takes {figure(time_memcpy(weight, cores))} ms.")
    columns = ["Burnish, ms", "Time relative to `memcpy`", "compressed-tensors, ms", "Speedup"]
    heading("Operation", *columns, "First call, ms", "New array, ms")

    def compare(label: str, ours: Callable[..., Any], peer: Callable[[], Any]) -> Any:
        theirs, expected = timed(peer, 3)
        out = tree_map(torch.zeros_like, expected)
        first, result = timed(lambda: ours(out=out), 1)
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
        steady, memcpy = timed(lambda: ours(out=out), 15)[0], time_memcpy(weight, 1)
        fresh = timed(ours, 15)[0]
        row(label, steady, times(steady / memcpy), theirs, times(theirs / steady), first, fresh)
        return result

    def compare_preset(preset: str) -> dict[str, torch.Tensor]:
        tensors = compare(
            f"{preset} pack",
            lambda **out: arrays.pack(weight, preset, **out),
            lambda: peer_pack(weight, preset),
        )
        compare(
            f"{preset} unpack",
            lambda **out: arrays.unpack(tensors, preset, **out),
            lambda: peer_unpack(tensors, preset),
        )
        return tensors

    nibbles, words = (compare_preset(preset)["weight_packed"] for preset in FORMATS)
    values = compare(
        "FP4 unpack, no scales",
        lambda **out: arrays.unpack_fp4(nibbles, **out),
        lambda: unpack_fp4_from_uint8(nibbles, SIZE, SIZE),
    )
    compare(
        "FP4 pack, no scales",
        lambda **out: arrays.pack_fp4(values, **out),
        lambda: pack_fp4_to_uint8(values),
    )
    codes = compare(
        "int4 unpack, no scales",
        lambda **out: arrays.unpack_int(words, 4, SIZE, **out),
        lambda: unpack_from_int32(words, 4, weight.shape),
    )
    compare(
        "int4 pack, no scales",
        lambda **out: arrays.pack_int(codes, 4, **out),
        lambda: pack_to_int32(codes, 4),
    )


if __name__ == "__main__":
    main()
