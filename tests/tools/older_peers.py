"""Runs releases that still had pruning or sparse storage. The caller puts one on PYTHONPATH.

older_peers.py prune MODEL IDS RECIPE OUT [RECIPE OUT]...
older_peers.py decode MODEL OUT [MODEL OUT]...
"""

import json
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file


def prune(model, ids, *jobs):
    sys.path.append(str(Path(__file__).parents[1] / "python"))
    import peers

    rows = [json.loads(line)["input_ids"] for line in Path(ids).read_text().splitlines()]
    for recipe, output in zip(jobs[::2], jobs[1::2], strict=True):
        peers.run_recipe(model, output, recipe, rows)


def decode(*jobs):
    """Each module that the config says is stored sparse, as that release's compressor gives it."""
    from compressed_tensors.compressors import BaseCompressor, ModelCompressor
    from compressed_tensors.config import SparsityCompressionConfig

    for model, output in zip(jobs[::2], jobs[1::2], strict=True):
        section = json.loads(Path(model, "config.json").read_text())["quantization_config"]
        entry = ModelCompressor.parse_sparsity_config(section)
        config = SparsityCompressionConfig.load_from_registry(entry["format"], **entry)
        compressor = BaseCompressor.load_from_registry(config.format, config=config)
        stored = load_file(Path(model, "model.safetensors"))
        assert config.targets == ["Linear"]
        linears = {name.rpartition(".")[0] for name in stored if "_proj." in name}
        weights = {}
        for module in linears - set(config.ignore):
            parts = {
                part: stored[f"{module}.{part}"] for part in compressor.compression_param_names
            }
            weights[f"{module}.weight"] = compressor.decompress_weight(parts)
        save_file(weights, output)


if __name__ == "__main__":
    {"prune": prune, "decode": decode}[sys.argv[1]](*sys.argv[2:])
