"""Runs many jobs on tiny models with two executables, and lists those whose results differ.

Usage: same_outputs.py BEFORE AFTER [--only REGEX]

Use it on a change that should alter no result. The jobs cover every method, family and format.
Weight files and configs must be byte-identical, and exit codes and measured values equal.
The models, and the results of each executable, are kept in build/same-outputs.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = Path(os.environ.get("BURNISH_SAME_OUTPUTS", ROOT / "build" / "same-outputs"))
MEASURED = (
    "evaluation",
    "kl",
    "perplexity",
    "weight_error",
    "output_bytes",
    "sound",
    "completions",
)

SCHEMES = "W4A16_ASYM W8A16 W3A16 W8A8 W4A8 W4AFP8 FP8 FP8_DYNAMIC FP8_BLOCK NVFP4 NVFP4A16"
SCHEMES += " MXFP4 MXFP4A16 MXFP8 MXFP6A16"
W4 = "--scheme W4A16 --group-size 32"
TRAINING = ROOT / "examples" / "training"


def save_models():
    import families
    import peers
    import product
    import vision

    models = HOME / "partial"
    shutil.rmtree(models, ignore_errors=True)
    for family in [*families.USUAL, "mistral", "qwen2", "qwen3", "granitemoe"]:
        families.tiny_of(family).bfloat16().save_pretrained(models / "text" / family)
    peers.tiny_tokenizer().save_pretrained(models / "text" / "llama")
    peers.tiny_model().half().save_pretrained(models / "half")
    every_layer = {"all": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32}}}
    gptq = {"config_groups": every_layer, "ignore": ["lm_head"]}
    (models / "towers.yaml").write_text(peers.recipe_text(AWQModifier={}, GPTQModifier=gptq))
    product.write_ids(models / "ids.jsonl", peers.random_rows([48, 17, 60, 33] * 4))
    for family in vision.SETTINGS:
        folder = models / "vision" / family
        vision.save_tiny(family, folder / "model")
        chats = [(vision.chat(0, f"Row {i}?"), [vision.picture(i, 64, 32 + i)]) for i in range(10)]
        dataset = ["--dataset", vision.write_chats(folder, chats)]
        product.burnish("tokenize", folder / "model", *dataset, "-o", folder / "tokens.safetensors")
    models.rename(HOME / "models")


def family_jobs(model, data):
    compress = f"compress {model} {data}"
    for method in ("gptq", "awq", "refine", "distill"):
        yield f"{compress} {W4} --method {method}"
    yield f"compress {model} {W4}"
    yield f"{compress} --scheme W8A8 --tp 2"
    yield f"{compress} --sparsity 2:4"
    yield f"{compress} --recipe {ROOT}/examples/recipes/w4a16_spinquant.yaml"
    yield f"eval {model} {data} --tp 2"


def llama_jobs(model, data):
    compress = f"compress {model} {data}"
    for scheme in SCHEMES.split():
        for method in ("rtn", "search", "gptq", "refine"):
            yield f"{compress} --scheme {scheme} --method {method}"
    for recipe in sorted((ROOT / "examples" / "recipes").iterdir()):
        yield f"{compress} --recipe {recipe}" + (" --steps 3" if "train" in recipe.name else "")
    for pruner in ("magnitude", "wanda", "sparsegpt", "refine"):
        yield f"{compress} --sparsity 50% --prune {pruner}"
        yield f"{compress} --sparsity 2:4 --prune {pruner} {W4} --tp 2"
    for storage in ("sparse-bitmask", "sparse-24-bitmask"):
        yield f"{compress} --sparsity 2:4 --sparse-format {storage} --scheme FP8_DYNAMIC"
    for config in sorted(TRAINING.iterdir()):
        yield f"train {model} {data} --config {config} --steps 4"
    yield f"{compress} --fit 4.5bits"
    yield f"{compress} {W4} --method refine --tp 3"
    yield f"{compress} {W4} --layer-scheme re:.*mlp=FP8_DYNAMIC --ignore re:.*o_proj"
    yield f"compress {model} {W4} --dataset self --samples 6 --seq-len 24"
    yield f"generate {model} --prompt Hello --max-tokens 12"


def all_jobs():
    """Each is a command line without `-o`. After " | ", OUT is the earlier command's output."""
    data = "--dataset ids.jsonl"
    for model in sorted((HOME / "models" / "text").iterdir()):
        yield from family_jobs(f"text/{model.name}", data)
    for folder in sorted((HOME / "models" / "vision").iterdir()):
        inputs = f"vision/{folder.name}/model --dataset vision/{folder.name}/tokens.safetensors"
        yield from (f"compress {inputs} {W4} --method {each}" for each in ("awq", "refine"))
        yield f"compress {inputs} --recipe towers.yaml"
    yield from llama_jobs("text/llama", data)
    for flags in ("--fit 5bits", f"{W4} --expert-tokens routed", "--scheme NVFP4 --tp 2"):
        yield f"compress text/qwen3_moe {data} {flags}"
    for target in ("dense", "awq", "gptq"):
        yield f"compress half {W4} --method rtn | convert OUT --to {target} | check OUT"


def result_of(executable, job):
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        output = None
        for place, line in enumerate(job.split(" | ")):
            words = [output if word == "OUT" else word for word in line.split()]
            if words[0] in ("compress", "train", "convert"):
                words += ["-o", output := Path(scratch) / str(place)]
            words += ["--runtime=none", "--max-kl=inf"] if words[0] == "compress" else []
            command = [executable, *words, "--json", "--quiet", "--threads=1"]
            done = subprocess.run(command, cwd=HOME / "models", capture_output=True, text=True)
            answer = json.loads(re.sub(r'"verdict_text":"[^"]*"', '"":0', done.stdout) or "{}")
            result[f"{place} exit"] = done.returncode
            result |= {f"{place} {key}": answer[key] for key in MEASURED if key in answer}
        for path in sorted(
            [*Path(scratch).glob("*/*.safetensors"), *Path(scratch).glob("*/config.json")]
        ):
            result[str(path.relative_to(scratch))] = hashlib.sha256(path.read_bytes()).hexdigest()
    return result


def results_of(executable, jobs):
    path = HOME / f"{hashlib.sha256(executable.read_bytes()).hexdigest()[:16]}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if missing := [job for job in jobs if job.replace(str(ROOT), "") not in results]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            found = pool.map(lambda job: result_of(executable, job), missing)
            results |= {
                job.replace(str(ROOT), ""): x for job, x in zip(missing, found, strict=True)
            }
        path.write_text(json.dumps(results))
    return [results[job.replace(str(ROOT), "")] for job in jobs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executables", nargs=2, type=Path)
    parser.add_argument("--only", default="", help="the jobs whose command line has this")
    options = parser.parse_args()
    if not (HOME / "models").exists():
        save_models()
    jobs = [job for job in all_jobs() if re.search(options.only, job)]
    before, after = (results_of(each.resolve(), jobs) for each in options.executables)
    differing = 0
    for job, old, new in zip(jobs, before, after, strict=True):
        if keys := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            print(f"{job}\n    differs in {', '.join(keys)}")
            differing += 1
    refused = sum(result["0 exit"] != 0 for result in before)
    print(f"{differing} of {len(jobs)} jobs differ. The first executable refuses {refused}.")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
