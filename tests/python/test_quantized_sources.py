"""Other tools' quantized checkpoints: those that are read, and those that are unsupported."""

import json
import random
import shutil

import peers
import pytest
import torch
import transformers
from peers import assert_same_tensors, tensors_of
from product import assert_refused, burnish, burnish_json, write_checkpoint, write_ids
from safetensors.torch import save_file
from test_convert import Layer, words
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

FP8 = torch.float8_e4m3fn
E8M0 = torch.float8_e8m0fnu
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
BLAME = ["damaged", "belongs to these", "NOT SOUND", "bad-config", "fault [", "again"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def codes(*shape):
    return (20 * torch.randn(shape)).to(FP8)


def scales(*shape):
    return 0.001 + 0.01 * torch.rand(shape)


def exponents(*shape):
    return torch.randint(115, 124, shape, dtype=torch.uint8)


def by_transformers(weight, scale, dtype=torch.float32):
    return Fp8Dequantize(None)._dequantize_one(weight, scale, dtype)


def converted(source, target, *flags):
    output = source.with_name(f"{source.name}-{target}")
    burnish("convert", source, "-o", output, "--to", target, *flags)
    return output


def findings(folder, status):
    result = burnish("check", folder, "--json", check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return [f["code"] for f in json.loads(result.stdout)["findings"] if f["severity"] == "fault"]


def assert_read_as(source, expected):
    """It is sound, decodes to those bits, and still does as compressed-tensors."""
    assert findings(source, 0) == []
    assert_same_tensors(tensors_of(converted(source, "dense")), expected)
    native = converted(source, "compressed-tensors", "--runtime", "none")
    assert_same_tensors(tensors_of(converted(native, "dense")), expected)
    return native


def rewritten(source, folder, tensors=None, **changes):
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    if tensors:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("weight_scale", "input_scale"),
    [
        ("weight_scale_inv", "activation_scale"),
        ("weight_scale", "input_scale"),
        ("qscale_weight", "qscale_act"),
    ],
)
def test_fp8_with_one_scale_is_read_in_each_spelling(weight_scale, input_scale, tmp_path):
    weight, scale = codes(8, 32), scales()
    tensors = {"up.weight": weight, f"up.{weight_scale}": scale}
    tensors[f"up.{input_scale}"] = torch.tensor(0.25)
    section = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    native = assert_read_as(source, {"up.weight": by_transformers(weight, scale)})
    assert tensors_of(native)["up.input_scale"] == 0.25


def test_a_model_in_fp8_with_one_scale_runs_as_in_transformers(tiny, tmp_path, out):
    tensors = tensors_of(tiny)
    for name, weight in peers.linear_weights(tiny).items():
        tensors[f"{name}_scale_inv"] = scale = weight.abs().max() / 448
        tensors[name] = (weight / scale).to(FP8)
    section = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": None}
    source = rewritten(tiny, tmp_path / "source", tensors, quantization_config=section)
    rows = peers.random_rows([32] * 2)
    ours = burnish_json("eval", source, "--dataset", write_ids(tmp_path / "ids.jsonl", rows))
    # Without a GPU, transformers leaves the activations unquantized.
    expected = peers.scores(peers.load(source), rows)["perplexity"]
    assert ours["perplexity"] == pytest.approx(expected, rel=0.05)
    burnish("compress", source, "-o", out, "--scheme", "W8A16", "--method", "rtn")
    assert peers.scores(peers.load(out), rows)["perplexity"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("method", "block", "stored", "dense"),
    [
        ("fp8", [128, 128], E8M0, torch.float32),
        ("fp8", [128, 128], torch.uint8, torch.float32),
        ("fp8", [32, 32], E8M0, torch.bfloat16),
        ("fp8", [1, 32], E8M0, torch.bfloat16),
        ("mxfp8", [1, 32], torch.uint8, torch.bfloat16),
    ],
)
def test_fp8_scales_may_be_exponents(method, block, stored, dense, tmp_path):
    weight, scale = codes(256, 384), exponents(256 // block[0], 384 // block[1]).view(stored)
    section = {"quant_method": method, "weight_block_size": block, "scale_fmt": "ue8m0"}
    tensors = {"up.weight": weight, "up.weight_scale_inv": scale}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    assert_read_as(source, {"up.weight": by_transformers(weight, scale, dense)})


@pytest.mark.parametrize("case", range(8))
def test_stacked_fp8_experts_are_read_as_separate_layers(case, tmp_path):
    choose = random.Random(case).choice
    transposed, blocks = case % 2 == 1, case % 4 < 2
    experts, width, inner = choose([1, 2, 3]), choose([32, 64, 96]), choose([16, 32, 48])
    tensors, expected = {}, {}
    for name, (rows, columns), parts in [
        ("gate_up_proj", (2 * inner, width), ["gate_proj", "up_proj"]),
        ("down_proj", (width, inner), ["down_proj"]),
    ]:
        grid = (rows // 16, columns // 16) if blocks else (choose([1, len(parts)]), 1)
        weight, scale = codes(experts, rows, columns), scales(experts, *grid)
        for expert, matrix in enumerate(by_transformers(weight, scale)):
            for part, values in zip(parts, matrix.chunk(len(parts)), strict=True):
                expected[f"mlp.experts.{expert}.{part}.weight"] = values
        for ending, x in (("", weight), ("_scale_inv", scale)):
            tensors[f"mlp.experts.{name}{ending}"] = x.mT.contiguous() if transposed else x
        if not blocks:
            tensors[f"mlp.experts.{name}_activation_scale"] = 1.0 + torch.arange(experts)
    section = {"quant_method": "fp8", "weight_block_size": [16, 16] if blocks else None}
    section["activation_scheme"] = "dynamic" if blocks else "static"
    source = write_checkpoint(tmp_path / "source", tensors, section)
    native = tensors_of(assert_read_as(source, expected))
    assert blocks or native[f"mlp.experts.{experts - 1}.up_proj.input_scale"] == experts


def test_deepseek_v4_has_fp8_blocks_and_fp4_experts(out, tmp_path):
    tensors = {"embed.weight": torch.randn(16, 128), "head.weight": torch.randn(16, 128)}
    tensors |= {"layers.0.hc_attn_scale": torch.ones(3), "layers.0.norm.scale": torch.ones(4)}
    tensors |= {"layers.0.ffn.gate.weight": torch.randn(2, 128)}
    tensors = {name: x.bfloat16() for name, x in tensors.items()}
    tensors["layers.0.ffn.gate.tid2eid"] = torch.ones(16, 2, dtype=torch.int64)
    expected = dict(tensors)
    layers = {"attn.wq_b": (codes(256, 128), exponents(2, 1))}
    for name in ("w1", "w2", "w3"):
        packed = torch.randint(-128, 128, (128, 64), dtype=torch.int8)
        layers[f"ffn.experts.0.{name}"] = (packed, exponents(128, 4))
    for name, (weight, scale) in layers.items():
        tensors |= {f"layers.0.{name}.weight": weight, f"layers.0.{name}.scale": scale.view(E8M0)}
        expected[f"layers.0.{name}.weight"] = by_transformers(weight, scale, torch.bfloat16)
    section = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0"}
    section |= {"activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    # These few layers are no whole model, so the type is one that has no family.
    config = {"model_type": "deepseek_v41", "expert_dtype": "fp4", "dtype": "bfloat16"}
    source = write_checkpoint(tmp_path / "source", tensors, section, **config)
    assert_read_as(source, expected)


def test_a_message_names_a_renamed_tensor_as_it_is_stored(tmp_path, out):
    tensors = {"up.weight": codes(256, 128), "up.scale": exponents(3, 1).view(E8M0)}
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    assert_refused("convert", source, "-o", out, "--to", "dense", naming=["`up.scale`", "[3, 1]"])
    assert findings(source, 1) == ["wrong-shape"]


def modelopt_layer(algorithm):
    """Its tensors, and its dense weight."""
    weight = codes(256, 128)
    if algorithm.endswith("NVFP4"):
        fields, scale = torch.randint(16, (256, 128)), (1 + 99 * torch.rand(256, 8)).to(FP8)
        tensors = {"weight": words(fields, 4).view(torch.uint8), "weight_scale": scale}
        tensors |= {"weight_scale_2": torch.tensor(2.0**-9), "input_scale": torch.tensor(0.5)}
        return tensors, (E2M1[fields] * scale.float().repeat_interleave(16, 1) / 512).bfloat16()
    if algorithm == "MXFP8":
        scale = exponents(256, 4)
        dense = by_transformers(weight, scale, torch.bfloat16)
    elif algorithm == "FP8_PB_WO":
        scale = scales(2, 1, 1, 1)
        dense = (weight.float().view(2, 128, 1, 128) * scale).view(256, 128)
    elif algorithm == "INT8_PB_WO":
        weight, scale = torch.randint(-128, 128, (256, 128), dtype=torch.int8), scales(256, 8)
        dense = weight * scale.repeat_interleave(16, 1)
    else:
        scale = scales(256) if algorithm == "FP8_PER_CHANNEL_PER_TOKEN" else scales()
        dense = weight.float() * scale.view(-1, 1)
    inputs = {"input_scale": torch.tensor(0.5)} if algorithm == "FP8" else {}
    return {"weight": weight, "weight_scale": scale} | inputs, dense


MODELOPT = ["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "W8A16_FP8", "MXFP8", "NVFP4"]
MODELOPT += ["W4A16_NVFP4", "INT8_PB_WO"]


@pytest.mark.parametrize("algorithm", MODELOPT)
def test_each_algorithm_of_modelopt_is_read(algorithm, tmp_path):
    tensors, dense = modelopt_layer(algorithm)
    section = {"quant_method": "modelopt", "quant_algo": algorithm}
    section |= {"group_size": 16} if algorithm == "INT8_PB_WO" else {}
    tensors = {f"up.{name}": x for name, x in tensors.items()}
    assert_read_as(write_checkpoint(tmp_path / "source", tensors, section), {"up.weight": dense})


@pytest.mark.parametrize("place", ["config", "side file", "both"])
def test_modelopt_gives_each_layer_its_own_algorithm(place, tmp_path):
    algorithms = random.Random(place).sample(MODELOPT, len(MODELOPT))
    tensors, expected, listed = {}, {}, {}
    # The stored name, and the one that the config has.
    spellings = [("a.up", "a.up"), ("a.experts.0.down_proj", "a.experts"), ("q_proj", "qkv_proj")]
    for i, algorithm in enumerate(algorithms):
        stored, stated = spellings[i % 3]
        own, expected[f"language_model.model.b{i}.{stored}.weight"] = modelopt_layer(algorithm)
        tensors |= {f"language_model.model.b{i}.{stored}.{name}": x for name, x in own.items()}
        size = {"group_size": 16} if algorithm == "INT8_PB_WO" else {}
        listed[f"model.language_model.b{i}.{stated}"] = {"quant_algo": algorithm} | size
    short = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}
    full = short | {"quantized_layers": listed}
    section = {"config": full, "side file": None, "both": short}[place]
    source = write_checkpoint(tmp_path / "source", tensors, section)
    if place != "config":
        (source / "hf_quant_config.json").write_text(json.dumps({"quantization": full}))
    assert_read_as(source, expected)
    listed.popitem()
    unlisted = write_checkpoint(tmp_path / "unlisted", tensors, full)
    assert findings(unlisted, 1) == ["undescribed-layer"]


def test_modelopt_without_scales_for_its_fp8_cache_has_scales_of_one(tmp_path):
    tensors, _ = modelopt_layer("FP8")
    tensors = {f"a.self_attn.o_proj.{name}": x for name, x in tensors.items()}
    section = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    native = tensors_of(converted(source, "compressed-tensors"))
    assert native["a.self_attn.k_scale"] == native["a.self_attn.v_scale"] == 1


@pytest.mark.parametrize("case", range(4))
def test_gptq_overrides_hold_in_any_order_of_overlapping_patterns(case, tmp_path):
    """As in vLLM, the first pattern that matches a layer decides how it is built here."""
    generator = random.Random(case)
    rules = [(r"+:m\.[01]\.", 8), (r"+:m\.[12]\.", 2), (r".*\.[023]\.up", 3)]
    generator.shuffle(rules)
    taken = {8: (0, 1), 2: (1, 2), 3: (0, 2, 3)}
    tensors, expected = {"m.5.up.weight": torch.ones(2, 2)}, {"m.5.up.weight": torch.ones(2, 2)}
    for i in range(5):
        bits = next((bits for _, bits in rules if i in taken[bits]), 4)
        layer = Layer(bits, symmetric=bits != 2)
        tensors |= {f"m.{i}.{name}": x.clone() for name, x in layer.as_gptq("gptq").items()}
        expected[f"m.{i}.up.weight"] = layer.dense["up.weight"]
    dynamic = {pattern: {"bits": bits, "sym": bits != 2} for pattern, bits in rules}
    section = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True}
    source = write_checkpoint(
        tmp_path / "source", tensors, section | {"dynamic": dynamic | {r"-:m\.5": {}}}
    )
    assert_read_as(source, expected)
    denied = write_checkpoint(
        tmp_path / "denied", tensors, section | {"dynamic": dynamic | {r"-:m\.[45]": {}}}
    )
    assert findings(denied, 1) == ["quantized-but-ignored"]


def test_a_slow_pattern_of_an_override_is_refused(out, tmp_path):
    tensors = {f"{'a' * 40}.{name}": x for name, x in Layer(4).as_gptq("gptq").items()}
    section = {"quant_method": "gptq", "bits": 4, "dynamic": {"+:(a+)+$": {"bits": 8}}}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    assert_refused("convert", source, "-o", out, "--to", "dense", naming=["Simplify"])


OVERRIDES = {"mlp.down_proj": {"bits": 8, "group_size": 64}, ".*o_proj": {"bits": 16}}
INTEGERS = {"scheme": "W4A16", "group_size": 32}
AUTO_ROUND = {
    "auto_round:auto_gptq": ("auto_round", INTEGERS | {"layer_config": OVERRIDES}),
    "auto_round:auto_awq": ("auto_round:auto_awq", INTEGERS | {"sym": False}),
    "auto_round": ("auto_round", INTEGERS | {"scheme": "W3A16", "sym": False}),
    "auto_round:llm_compressor": ("auto_round", {"scheme": "MXFP4"}),
    "gptq with dynamic": ("auto_gptq", INTEGERS | {"layer_config": OVERRIDES}),
}


def by_auto_round(folder, export, settings):
    from auto_round import AutoRound

    model = peers.tiny_model(num_hidden_layers=1)
    rows = [torch.tensor([row]) for row in peers.random_rows([16] * 2)]
    options = {"iters": 0, "disable_opt_rtn": True, "device_map": "cpu", "dataset": rows}
    options |= {"nsamples": 2, "seqlen": 16, "batch_size": 1}
    tool = AutoRound(model, peers.tiny_tokenizer(), **options, **settings)
    tool.quantize_and_save(str(folder), format=export)
    return next(folder.rglob("config.json")).parent


@torch.no_grad()
def weights_in_auto_round(folder):
    """What its own layers make of an identity matrix."""
    config = transformers.AutoRoundConfig(backend="auto")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)
    weights = {}
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            identity = torch.eye(256 if "down" in name else 128, dtype=model.dtype)
            weights[f"{name}.weight"] = layer(identity[None])[0].T.float()
    return weights


@pytest.mark.parametrize("packing", AUTO_ROUND)
def test_auto_round_decodes_as_the_tool_itself_does(packing, ids, monkeypatch, tmp_path):
    monkeypatch.setattr("gc.collect", lambda *_: 0)  # The tool spends most of its time there.
    source = by_auto_round(tmp_path / "source", *AUTO_ROUND[packing])
    section = json.loads((source / "config.json").read_text())["quantization_config"]
    assert section.get("packing_format") == packing or section["dynamic"]
    assert findings(source, 0) == []
    dense = {
        name: x.float() for name, x in peers.linear_weights(converted(source, "dense")).items()
    }
    if "awq" in packing:  # The tool runs that only on a GPU, so it exports the values instead.
        values = by_auto_round(tmp_path / "values", "fake", AUTO_ROUND[packing][1])
        expected = {name: x.float() for name, x in peers.linear_weights(values).items()}
    else:
        expected = weights_in_auto_round(source)
    torch.testing.assert_close(dense, expected, rtol=2**-7, atol=1e-6)
    native = converted(source, "compressed-tensors")
    assert burnish_json("diff", source, native, "--decoded")["same"]
    assert burnish_json("eval", native, "--reference", source, "--dataset", ids)["kl"] < 1e-6


def test_auto_round_says_which_blocks_are_quantized(tmp_path):
    layer = Layer(4, symmetric=True).as_gptq("gptq")
    tensors = {f"model.{part}.{k}": x.clone() for part in "ab" for k, x in layer.items()}
    section = {"quant_method": "auto-round", "bits": 4, "group_size": 32}
    for i, (blocks, extra, status) in enumerate(
        [("model.a, model.b", {}, 0), (["model.a"], {}, 1), ("model.a", {"b.up": {"bits": 4}}, 0)]
    ):
        settings = {"block_name_to_quantize": blocks, "extra_config": extra}
        source = write_checkpoint(tmp_path / str(i), tensors, section | settings)
        assert findings(source, status) == ["quantized-but-ignored"] * status


LEFTOVERS = [
    {"quant_method": "bitsandbytes", "load_in_4bit": True},
    {"load_in_8bit": True},
    {"quant_method": "fp8", "weight_block_size": [128, 128]},
    {"quant_method": "awq", "bits": 4, "version": "gemv"},
    {"quant_method": "compressed-tensors", "config_groups": {"W4A16": ["Linear"]}},
    {"quant_method": "a method of the future"},
]


@pytest.mark.parametrize("section", LEFTOVERS)
def test_a_leftover_entry_is_ignored_and_can_be_dropped(section, tiny, out, tmp_path):
    source = rewritten(tiny, tmp_path / "source", quantization_config=section)
    flags = ["--scheme", "W8A16", "--method", "rtn"]
    assert "left over" in burnish("compress", source, "-o", out, *flags).stderr
    burnish("compress", tiny, "-o", tmp_path / "plain", *flags)
    assert burnish_json("diff", out, tmp_path / "plain")["same"]
    assert findings(source, 1) == ["leftover-config"]
    burnish("check", source, "--fix", "-o", tmp_path / "fixed")
    assert burnish_json("diff", tiny, tmp_path / "fixed")["same"]


def test_an_adapter_merges_into_dense_weights_under_a_leftover_entry(tiny, lora, out, tmp_path):
    source = rewritten(tiny, tmp_path / "source", quantization_config=LEFTOVERS[0])
    burnish("convert", source, "--adapter", lora / "adapter", "-o", out, "--to", "dense")
    torch.testing.assert_close(tensors_of(out), tensors_of(lora / "merged"))


def of_type(dtype, *shape):
    return torch.ones(shape or (4, 8)).to(dtype)


def assert_unsupported(source, out, naming):
    result = burnish("check", source, "--fix", "-o", out, check=False)
    texts = [result.stdout + result.stderr]
    assert result.returncode == 4, texts
    for command in (["compress", "--scheme", "W8A16"], ["convert", "--to", "dense"]):
        result = burnish(*command, source, "-o", out, check=False)
        assert result.returncode == 2
        texts.append(result.stderr)
    for text in (" ".join(text.replace(str(source), "").split()) for text in texts):
        assert "unsupported by this version" in text
        assert "Use th" in text
        assert naming in text
        assert not [word for word in BLAME if word in text], text
    assert not out.exists()


U8, I32, HALF = of_type(torch.uint8), of_type(torch.int32), of_type(torch.half)
FOREIGN = {
    # Packed in a float type, as for FSDP, its bytes may spell NaN.
    "bitsandbytes": {"weight": torch.full((16, 1), torch.nan), "weight.absmax": torch.ones(1)},
    "bitsandbytes in 8 bits": {"weight": of_type(torch.int8), "SCB": torch.ones(4)},
    "HQQ": {"W_q": U8, "scale": HALF},
    "AQLM": {"codes": of_type(torch.int16, 4, 1, 1), "codebooks": HALF},
    "EXL2": {"q_weight": I32, "q_groups": of_type(torch.int16)},
    "EXL3": {"trellis": of_type(torch.int16, 1, 1, 64)},
    "quanto": {"weight._data": of_type(torch.int8), "weight._scale": HALF},
    "torchao": {"_weight_qdata": of_type(FP8), "_weight_scale": HALF},
    "MLX": {"weight": of_type(torch.uint32), "scales": HALF},
    "F8_E5M2": {"weight": of_type(torch.float8_e5m2), "weight_scale": torch.ones(1)},
    "I32": {"weight": I32},
}


@pytest.mark.parametrize("tool", FOREIGN)
def test_weights_without_a_reader_are_unsupported_even_with_no_config(tool, out, tmp_path):
    tensors = {f"up.{name}": x for name, x in FOREIGN[tool].items()}
    source = write_checkpoint(tmp_path / "source", tensors | {"down.weight": torch.ones(8, 128)})
    assert_unsupported(source, out, tool.split()[0])


PACKED = {"up.qweight": I32}
SCALED = {"up.weight": of_type(FP8), "up.weight_scale": torch.ones(1)}
STACKED = {"a.experts.down_proj": of_type(FP8, 2, 4, 8), "a.experts.down_proj_scale": HALF}
STRADDLING = {"a.experts.gate_up_proj": of_type(FP8, 2, 48, 32)}
STRADDLING |= {"a.experts.gate_up_proj_scale_inv": torch.ones(2, 3, 2)}
STRADDLING |= {"a.experts.down_proj": of_type(FP8, 2, 32, 24)}
STRADDLING |= {"a.experts.down_proj_scale_inv": torch.ones(2, 2, 2)}


def one_group(**group):
    return {"config_groups": {"a": {"targets": ["Linear"], "weights": {}} | group}}


UNSUPPORTED = [
    ("quark", {}, SCALED, "quark"),
    ("quark", {}, SCALED | {"up.weight": HALF}, "quark"),
    ("bitnet", {"quantization_mode": "online"}, {"up.weight": HALF}, "bitnet"),
    ("novel", {}, {"up.weight": HALF, "up.table": torch.ones(4)}, "novel"),
    ("awq", {"bits": 4, "version": "gemv"}, PACKED, "gemv"),
    ("awq", {"bits": 8}, PACKED, "bits"),
    ("gptq", {"bits": 4, "checkpoint_format": "bitblas"}, PACKED, "bitblas"),
    ("gptq", {"bits": 4, "pack_dtype": "int16"}, PACKED, "pack_dtype"),
    ("gptq", {"bits": 4, "dynamic": {"up": {"bits": 5}}}, PACKED, "dynamic"),
    ("auto-round", {"bits": 4, "packing_format": "auto_round:mlx"}, PACKED, "mlx"),
    ("auto-round", {"bits": 4, "rotation_config": {"a": 1}}, {"up.weight": HALF}, "rotation"),
    ("modelopt", {"quant_algo": "W4A8_AWQ"}, SCALED, "W4A8_AWQ"),
    ("modelopt", {"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"}, SCALED, "kv_cache"),
    ("modelopt", {"quant_algo": "FP8"}, STACKED, "stack"),
    ("fp8", {"activation_scheme": "static", "weight_block_size": [8, 8]}, SCALED, "static"),
    ("fp8", {"weight_block_size": [16, 16]}, STRADDLING, "gate and up"),
    ("mxfp4", {}, SCALED, "gpt-oss"),
    ("compressed-tensors", one_group(format="codebook"), SCALED, "codebook"),
    ("compressed-tensors", one_group(input_activations={"strategy": "token"}), SCALED, "dynamic"),
]


@pytest.mark.parametrize(("method", "options", "tensors", "naming"), UNSUPPORTED)
def test_a_method_or_option_without_a_reader_is_unsupported(
    method, options, tensors, naming, out, tmp_path
):
    source = write_checkpoint(tmp_path / "source", tensors, {"quant_method": method} | options)
    assert_unsupported(source, out, naming)


def test_an_unsupported_checkpoint_is_neither_sound_nor_unsound_unless_a_file_is_bad(tmp_path):
    source = write_checkpoint(tmp_path / "source", SCALED, {"quant_method": "quark"})
    assert json.loads(burnish("check", source, "--json", check=False).stdout)["sound"] is None
    (source / "tokenizer.json").write_text("{")
    assert sorted(findings(source, 1)) == ["bad-side-file", "unsupported"]
