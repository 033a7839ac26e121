"""Input past each limit of docs/limits.md is refused in little memory, and names stay text."""

import json
import os
import resource
import shutil
import struct
import zlib
from math import prod

import peers
import pytest
import vision
from product import assert_refused, burnish, burnish_json, write_lines
from safetensors.numpy import load_file

MEMORY_CAP = 400_000_000
TOO_MANY_BYTES = 100_000_001
INDEX = "model.safetensors.index.json"
# Each tries all 2^13 ways to skip letters and fails, which is well within the limit for one.
SLOW_PATTERNS = [f"re:(?:.?){{13}}[{i}!][!?]" for i in range(1000)]


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def assert_refused_under_cap(*arguments, naming):
    # Each thread has a stack, and each of OpenBLAS's a buffer, which would count.
    options = {"preexec_fn": cap_memory, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    assert_refused(*arguments, "--threads", 1, naming=naming, device="cpu", **options)


@pytest.fixture
def source(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "source")


@pytest.fixture
def refused(source, out):
    def check(*flags, naming):
        scheme = [] if "--recipe" in flags else ["--scheme", "W4A16"]
        assert_refused_under_cap("compress", source, "-o", out, *scheme, *flags, naming=naming)

    return check


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    vision.save_tiny("qwen2_vl", folder)
    return folder


def write_padded(path, start, size):
    """The zeros that follow take no room on the disk."""
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def framed(header):
    return struct.pack("<Q", len(header)) + header.encode()


def write_token_set(path, **tensors):
    """Each is an element type, a shape, and its first values, which only the last may leave out."""
    header, data, end = {"__metadata__": {"burnish_token_set": "1"}}, b"", 0
    for name, (dtype, shape, values) in tensors.items():
        code = {"I64": "q", "I32": "i", "F16": "e"}[dtype]
        begin, end = end, end + prod(shape) * struct.calcsize(code)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
        data += struct.pack(f"<{len(values)}{code}", *values)
    start = framed(json.dumps(header))
    return write_padded(path, start + data, len(start) + end)


def write_blank_png(path, side):
    """Its header alone, which is all that may be read."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND"))


def update_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def keyed(count, value):
    return "{" + ",".join(f'"{i}":{value}' for i in range(count)) + "}"


def zeros(count):
    return "[" + "0," * (count - 1) + "0]"


def recipe(fields, variables=""):
    modifier = f"QuantizationModifier: {{scheme: FP8_DYNAMIC, {fields}}}"
    return f"{variables}a_stage:\n  a_modifiers:\n    {modifier}\n"


def doubling(first, times):
    lists = (f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(times))
    return f"a0: &a0 {first}\n" + "".join(lists)


def cases(table):
    """Each input is made only when its test runs."""
    return pytest.mark.parametrize(("make", "naming"), table.values(), ids=list(table))


@pytest.mark.parametrize("name", ["config.json", INDEX, "model.safetensors"])
def test_the_bytes_of_a_models_json(name, source, refused):
    (source / "model.safetensors").unlink()
    write_padded(source / name, struct.pack("<Q", TOO_MANY_BYTES), 8 + TOO_MANY_BYTES)
    refused(naming=[name, "limit", "100.0 MB"])


@cases(
    {
        "tensors": (lambda: keyed(1_000_001, "{}"), ["1,000,001", "1,000,000 tensors"]),
        "values": (lambda: f'{{"a": {zeros(2**24)}}}', ["limit is 16,777,216 values"]),
        "nesting": (lambda: '{"a": ' + "[" * 64, ["64 levels"]),
        "name": (lambda: json.dumps({"a" * 1025: {}}), ["1,025 bytes", "1,024 bytes"]),
        "axes": (lambda: json.dumps({"a": {"dtype": "U8", "shape": [1] * 65}}), ["64 axes"]),
    }
)
def test_a_header(make, naming, source, refused):
    (source / "model.safetensors").write_bytes(framed(make()))
    refused(naming=["model.safetensors", *naming])


@cases(
    {
        "tensors": (lambda: keyed(1_000_001, '"a"'), ["1,000,001", "1,000,000 tensors"]),
        "shards": (lambda: json.dumps({i: f"{i}" for i in range(10_001)}), ["10,000 shards"]),
    }
)
def test_an_index(make, naming, source, refused):
    (source / "model.safetensors").unlink()
    (source / INDEX).write_text(f'{{"weight_map": {make()}}}')
    refused(naming=[INDEX, *naming])


EXPERTS = {"model_type": "qwen3_moe", "num_experts_per_tok": 1, "moe_intermediate_size": 8}


@cases(
    {
        "values": (lambda: {"a": [0] * 1_000_000}, ["limit is 1,000,000 values"]),
        "nesting": (lambda: {"a": json.loads("[" * 64 + "]" * 64)}, ["64 levels"]),
        "blocks": (lambda: {"num_hidden_layers": 4097}, ["num_hidden_layers", "1 to 4096"]),
        "heads": (lambda: {"num_attention_heads": 4097}, ["num_attention_heads", "1 to 4096"]),
        "width": (lambda: {"hidden_size": 2**24 + 1}, ["hidden_size", "1 to 16777216"]),
        "experts": (lambda: EXPERTS | {"num_experts": 2**17 + 1}, ["num_experts", "1 to 131072"]),
        "list of blocks": (
            lambda: EXPERTS | {"num_experts": 2, "mlp_only_layers": [0] * 4097},
            ["mlp_only_layers", "4,096 blocks"],
        ),
    }
)
def test_a_config(make, naming, source, refused):
    update_config(source, **make())
    refused(naming=["config.json", *naming])


@cases(
    {
        "bytes": (lambda: "#" * (2**20 + 1), ["limit", "1.0 MB"]),
        "values": (lambda: f"a: {zeros(500_000)}", ["line 1", "100,000 values"]),
        "nesting": (lambda: "[" * 2**20, ["line 1", "64 levels"]),
        "alias in itself": (lambda: "a: &a [*a]", ["line 1", "64 levels"]),
        "aliased values": (lambda: doubling("0", 40), ["100,000 values"]),
        "aliased bytes": (lambda: doubling("a" * 500_000, 12), ["line 1", "16.0 MB"]),
        "repeated keys": (
            lambda: f"{{{'a' * 256}: " * 60 + zeros(50_000) + "}" * 60,
            ["line 1", "16.0 MB"],
        ),
    }
)
def test_a_recipe(make, naming, refused, tmp_path):
    (tmp_path / "a.yaml").write_text(make())
    refused("--recipe", tmp_path / "a.yaml", naming=["a.yaml", *naming])


def test_a_training_config(tiny, ids, out, tmp_path):
    flags = ["-o", out, "--dataset", ids, "--steps", 1, "--config", tmp_path / "a.yaml"]
    for text, naming in (("#" * (2**20 + 1), "1.0 MB"), (doubling("0", 40), "100,000 values")):
        (tmp_path / "a.yaml").write_text(text)
        assert_refused_under_cap("train", tiny, *flags, naming=["a.yaml", naming])


@cases(
    {
        "variable": (
            lambda: recipe(f"ignore: [{'eval(a), ' * 1000}]", f"a: {'a' * 500_000}\n"),
            ["line 1", "1,024 bytes"],
        ),
        "compiled size": (lambda: recipe("ignore: 're:(?:(?:a){80}){80}'"), ["compiles to"]),
        "steps": (lambda: recipe(r"ignore: 're:((.*)*)*\d\d\d'"), ["100,000 steps", "Simplify"]),
        "steps of many": (lambda: recipe(f"ignore: {SLOW_PATTERNS}"), ["100,000 steps"]),
    }
)
def test_a_recipes_selectors(make, naming, refused, tmp_path):
    (tmp_path / "a.yaml").write_text(make())
    refused("--recipe", tmp_path / "a.yaml", naming=naming)


def test_the_steps_of_a_configs_selectors_are_counted_together(tiny, ids, out):
    burnish("compress", tiny, "-o", out, "--scheme", "W4A16")
    section = json.loads((out / "config.json").read_text())["quantization_config"]
    update_config(out, quantization_config=section | {"ignore": ["lm_head", SLOW_PATTERNS[0]]})
    burnish("eval", out, "--dataset", ids)
    update_config(out, quantization_config=section | {"ignore": ["lm_head", *SLOW_PATTERNS]})
    assert_refused_under_cap("eval", out, "--dataset", ids, naming=["100,000 steps"])


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("ids.jsonl", '{"input_ids": [1]}\n'),
        ("text.jsonl", '{"text": "a"}\n'),
        ("table.csv", "text\n"),
        ("array.json", "["),
    ],
    ids=["ids", "text", "table", "array"],
)
def test_the_bytes_of_a_row(name, start, refused, tmp_path):
    path = write_padded(tmp_path / name, start.encode(), len(start) + TOO_MANY_BYTES)
    refused("--dataset", path, naming=[name, "100.0 MB" if name == "ids.jsonl" else "100,000,000"])


@cases(
    {
        "values": (lambda: zeros(2**24), ["limit is 16,777,216 values"]),
        "nesting": (lambda: "[" * 64, ["64 levels"]),
    }
)
def test_a_line_of_ids(make, naming, refused, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"input_ids": {make()}}}')
    refused("--dataset", tmp_path / "a.jsonl", naming=["a.jsonl line 1", *naming])


def test_the_tokens_of_a_token_sets_row(refused, tmp_path):
    path = write_token_set(
        tmp_path / "set.safetensors",
        row_offsets=("I64", [3], [0, 2, 2**27 + 3]),
        input_ids=("I32", [2**27 + 3], []),
    )
    refused("--dataset", path, naming=["set.safetensors sample 2", "limit is 134,217,728 tokens"])


def test_rows_and_ranks(refused):
    refused("--dataset", "self", "--samples", 2**20 + 1, naming=["--samples", "1048576"])
    refused("--tp", 1025, naming=["--tp", "1024"])


@pytest.mark.parametrize(
    ("grid", "naming"),
    [
        (("I64", [1, 3], [1, 1024, 1026]), "1050624 patches; the limit is 1048576"),
        (("I64", [2**27, 3], []), "limit is 1,048,576 numbers"),
    ],
    ids=["patches", "grids"],
)
def test_an_image_in_a_token_set(grid, naming, seeing, tmp_path):
    path = write_token_set(
        tmp_path / "set.safetensors",
        row_offsets=("I64", [2], [0, 2]),
        input_ids=("I32", [2], [1, vision.IMAGE]),
        **{"0.pixel_values": ("F16", [4, 96], [0] * 384), "0.image_grid_thw": grid},
    )
    assert_refused_under_cap("eval", seeing, "--dataset", path, naming=["sample 1", naming])


@pytest.mark.parametrize(
    ("side", "count", "naming"),
    [
        (13_378, 1, "a.png has more than the limit of 178,956,970 pixels"),
        (9_000, 13, "limit of 1,000,000,000 pixels together"),
        (1, 1025, "1,025 images; the limit is 1,024"),
    ],
    ids=["pixels", "pixels of many", "images"],
)
def test_image_files(side, count, naming, seeing, tmp_path):
    write_blank_png(tmp_path / "a.png", side)
    rows = write_lines(tmp_path / "a.jsonl", [{"images": ["a.png"] * count, "caption": "A."}])
    assert_refused_under_cap("eval", seeing, "--dataset", rows, naming=["a.jsonl line 1", naming])


def test_a_vast_image_beside_text_is_refused_before_the_processor_is_loaded(seeing, tmp_path):
    model = shutil.copytree(seeing, tmp_path / "model")
    for path in model.glob("*processor_config.json"):
        path.write_text('{"image_processor_type": "NoSuchProcessor"')
    write_blank_png(tmp_path / "a.png", 13_378)
    rows = write_lines(tmp_path / "a.jsonl", [{"image": "a.png", "text": "A."}])
    assert_refused_under_cap("eval", model, "--dataset", rows, naming=["178,956,970 pixels"])


def test_names_reach_the_companion_as_text(tiny, tmp_path):
    odd = """$(touch ran) `touch ran`;touch ran '"\\ <script>{{ 6 * 7 }} {0} %s\n-x"""
    folder = tmp_path / odd
    model = shutil.copytree(tiny, folder / "model")
    rows = write_lines(folder / f"{odd}.jsonl", [{odd: odd}])
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(folder)}}

    flags = ["-o", folder / "set.safetensors", "--dataset", rows, "--text-column", odd]
    burnish("tokenize", model, *flags, **options)
    tokenizer = peers.tiny_tokenizer()
    assert load_file(flags[1])["input_ids"].tolist() == tokenizer(odd).input_ids

    chat = tokenizer(f"<s>[user]{odd}</s>[assistant]", add_special_tokens=False).input_ids
    answer = burnish_json("generate", model, "--prompt", odd, "--max-tokens", 1, **options)
    assert answer["completions"][0]["prompt_tokens"] == len(chat)

    assert [path.name for path in tmp_path.iterdir()] == [odd]
    assert not list(folder.rglob("ran"))
