"""Every preset, against llm-compressor's tensors and through transformers."""

import json
import re

import peers
import pytest
import torch
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig
from interruptions import UNFINISHED, Job
from peers import CALIBRATED, DATA_FREE, assert_same_tensors, tensors_of
from product import assert_refused, burnish, burnish_json, write_ids

OTHER_TYPES = ["W4A16_ASYM", "W3A16", "FP8_BLOCK", "NVFP4A16", "MXFP4", "MXFP6A16", "MXFP8"]


def meaning_of(folder):
    section = json.loads((folder / "config.json").read_text())["quantization_config"]
    config = QuantizationConfig.model_validate(section)
    observer = {"observer", "observer_kwargs"}
    unused = {"weights": observer, "input_activations": observer}
    groups = [group.model_dump(exclude=unused) for group in config.config_groups.values()]
    return config.format, config.ignore, config.quantization_status, groups


def has_byte_codes_in_the_peer(scheme):
    return re.fullmatch("W[2-7]A(4|8|FP8)", scheme) is not None


def packed_by_compressed_tensors(tensors, bits):
    result = {}
    for name, x in tensors.items():
        if x.dtype == torch.int8:
            result[f"{name}_packed"] = pack_to_int32(x, bits)
            result[f"{name}_shape"] = torch.tensor(x.shape)
        else:
            result[name] = x
    return result


def assert_no_false_alarm(peer, scheme):
    """vLLM does refuse narrow codes in whole bytes, as test_vllm.py shows, and the release of
    transformers that `make runtimes` uses fails on packed zero points."""
    findings = burnish_json("check", peer)["findings"]
    alarms = [finding["code"] for finding in findings if finding["severity"] != "note"]
    expected = ["vllm-refuses"] if has_byte_codes_in_the_peer(scheme) else []
    assert alarms == expected + (["transformers-limit"] if scheme == "W4A16_ASYM" else [])


@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [(scheme, "bfloat16") for scheme in DATA_FREE]
    + [(scheme, dtype) for scheme in OTHER_TYPES for dtype in ("float16", "float32")],
)
def test_rtn_gives_llm_compressors_tensors_and_config(scheme, dtype, wide, out, tmp_path):
    peer = peers.llm_compressor(wide[dtype], tmp_path / "peer", scheme)
    burnish("compress", wide[dtype], "-o", out, "--scheme", scheme, "--method", "rtn")
    assert_no_false_alarm(peer, scheme)
    expected = tensors_of(peer)
    if has_byte_codes_in_the_peer(scheme):
        expected = packed_by_compressed_tensors(expected, bits=int(scheme[1]))
        config = peer / "config.json"
        config.write_text(config.read_text().replace("int-quantized", "pack-quantized"))
    assert_same_tensors(tensors_of(out), expected)
    assert meaning_of(out) == meaning_of(peer)


@pytest.mark.parametrize("scheme", DATA_FREE + CALIBRATED)
def test_transformers_runs_the_output_as_we_do(scheme, wide, ids, out, tmp_path):
    flags = ["--scheme", scheme, "--method", "rtn", "--dataset", ids, "--eval-samples", 0]
    burnish("compress", wide["float32"], "-o", out, *flags)
    peers.assert_same_logits_but_for_flips(out, tmp_path)


@pytest.mark.parametrize("scheme", CALIBRATED)
def test_static_input_scales_cover_all_batches_as_in_llm_compressor(scheme, tiny, out, tmp_path):
    rows = peers.random_rows([128] * 40)
    peer = tensors_of(peers.llm_compressor(tiny, tmp_path / "peer", scheme, rows, "rtn"))
    assert_no_false_alarm(tmp_path / "peer", scheme)
    data = ["--dataset", write_ids(tmp_path / "ids.jsonl", rows), "--eval-samples", 0]
    burnish("compress", tiny, "-o", out, "--scheme", scheme, "--method", "rtn", *data)
    ours = tensors_of(out)
    scales = [name for name in peer if "_proj.input_" in name]
    assert len(scales) == 14
    for name in scales:
        torch.testing.assert_close(ours.pop(name), peer.pop(name), rtol=1e-4, atol=0)
    assert_same_tensors(ours, peer)


@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "NVFP4A16", "MXFP4A16"])
def test_gptq_on_a_float_grid_gives_llm_compressors_weights(scheme, wide, rows, ids, out, tmp_path):
    peer = peers.load(peers.llm_compressor(wide["float32"], tmp_path / "peer", scheme, rows))
    data = ["--dataset", ids, "--eval-samples", 0]
    burnish("compress", wide["float32"], "-o", out, "--scheme", scheme, "--method", "gptq", *data)
    for name, weight in peers.load(out).named_parameters():
        if name.endswith("_proj.weight"):
            assert (weight == peer.get_parameter(name)).double().mean() > 0.99, name


def test_several_formats_share_a_checkpoint(wide, out, tmp_path):
    flags = ["--scheme", "W4A16_ASYM", "--layer-scheme", "re:.*mlp=NVFP4A16"]
    flags += ["--layer-scheme", "re:.*down_proj=fp8_dynamic", "--ignore", "re:.*o_proj"]
    result = burnish_json("compress", wide["float32"], "-o", out, *flags)
    formats = {text.partition(":")[0]: count for text, count in result["encodings"].items()}
    assert formats == {"pack-quantized": 3, "nvfp4-pack-quantized": 2, "float-quantized": 1}
    assert meaning_of(out)[0] == "mixed-precision"
    peers.assert_same_logits_but_for_flips(out, tmp_path)


TOKEN_INT8 = {"num_bits": 8, "strategy": "token", "dynamic": True}


def recipe_for(weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": TOKEN_INT8}
    modifier = {"config_groups": {"all": group}, "ignore": ["lm_head"]}
    return ["--recipe", peers.recipe_text(QuantizationModifier=modifier)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--scheme", "W4A8", "--group-size", 32], "pack-quantized"),
        (["--scheme", "W4AFP8"], "pack-quantized"),
        (
            ["--recipe", peers.recipe_text(SearchModifier={"scheme": "W3A8", "ignore": "lm_head"})],
            "pack-quantized",
        ),
        (recipe_for({"num_bits": 4, "strategy": "channel"}), "pack-quantized"),
        (recipe_for({"num_bits": 8, "group_size": 64}), "pack-quantized"),
        (recipe_for({"num_bits": 8, "strategy": "channel"}), "int-quantized"),
    ],
)
def test_integer_weights_get_the_format_of_vllms_kernel(flags, expected, wide, out, tmp_path):
    warnings = burnish_json("compress", wide["float32"], "-o", out, *flags)["warnings"]
    assert not [warning for warning in warnings if "vLLM" in warning]
    assert meaning_of(out)[0] == expected
    peers.assert_same_logits_but_for_flips(out, tmp_path)


def test_a_recipe_that_names_its_format_keeps_it(wide, out, tmp_path):
    command = ["compress", wide["float32"], "-o", out, *peers.with_byte_codes("W4A8")]
    assert_refused(*command, naming=["a whole byte", "--runtime transformers"])
    burnish(*command, "--runtime", "transformers")
    assert meaning_of(out)[0] == "int-quantized"
    packed = tmp_path / "packed"
    assert not burnish_json("convert", out, "-o", packed, "--to", "compressed-tensors")["warnings"]
    assert meaning_of(packed)[0] == "pack-quantized"
    assert torch.equal(*(peers.logits_of(peers.load(x), [1, 2, 3]) for x in (out, packed)))


def test_a_bitmask_still_gets_a_byte_for_each_code(wide, out):
    flags = ["--sparsity", "2:4", "--prune", "magnitude", "--sparse-format", "sparse-24-bitmask"]
    burnish("compress", wide["float32"], "-o", out, "--scheme", "W4A8", *flags)
    assert tensors_of(out)["model.layers.0.mlp.up_proj.compressed"].dtype == torch.int8


def test_a_job_that_an_earlier_release_began_with_bytes_starts_again(tiny, ids, tmp_path):
    job = Job(tmp_path, "compress", tiny, "--scheme", "W4A8", "--method", "gptq", "--dataset", ids)
    assert "[the fault]" in job.run(fault="kill commit 2").stderr
    (path,) = job.out.glob(f"{UNFINISHED}/*/job.json")
    state = json.loads(path.read_text())
    del state["identity"]["how integer codes are packed"]
    path.write_text(json.dumps(state))
    assert "Starting again: an earlier release" in job.finish().stderr


def test_blocks_that_runtimes_mishandle_keep_the_peers_bytes_with_warnings(out, tmp_path):
    peers.tiny_model(hidden_size=160).save_pretrained(tmp_path / "source")
    peer = peers.llm_compressor(tmp_path / "source", tmp_path / "peer", "FP8_BLOCK")
    command = ["compress", tmp_path / "source", "-o", out, "--scheme", "FP8_BLOCK"]
    assert_refused(*command, naming=["FP8_DYNAMIC", "--runtime none"])
    result = burnish_json(*command, "--runtime", "none")
    assert_same_tensors(tensors_of(out), tensors_of(peer))
    assert [warning.split()[0] for warning in result["warnings"]] == ["vLLM"] + ["transformers"] * 2
