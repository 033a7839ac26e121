"""Data-free schemes on architectures that no family describes."""

import json

import peers
import pytest
import torch
import transformers
from families import tiny_of
from peers import assert_same_tensors, tensors_of
from product import assert_refused, burnish, burnish_json, write_checkpoint
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128}


def assert_close(model, dense, row):
    actual, expected = (peers.logits_of(each, row) for each in (model, dense))
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


def model_free_ptq(source, output, scheme, ignore):
    from llmcompressor import model_free_ptq

    model_free_ptq(source, output, scheme, ignore=["lm_head", "re:.*embed", *ignore], device="cpu")
    return tensors_of(output)


@pytest.mark.parametrize("scheme", ["FP8_DYNAMIC", "NVFP4A16", "W4A16"])
def test_experts_stacked_or_separate_give_llm_compressors_tensors(scheme, out, tmp_path):
    model = peers.tiny_model("qwen3_moe", **EXPERTS).bfloat16()
    model.save_pretrained(tmp_path / "separate", max_shard_size="100KB")
    model.config.save_pretrained(tmp_path / "stacked")
    assert model.state_dict()["model.layers.0.mlp.experts.gate_up_proj"].ndim == 3
    save_file(model.state_dict(), tmp_path / "stacked" / "model.safetensors")

    expected = model_free_ptq(tmp_path / "separate", tmp_path / "peer", scheme, ["re:.*mlp.gate$"])
    for source in ("separate", "stacked"):
        config = json.loads((tmp_path / source / "config.json").read_text())
        for model_type in (config["model_type"], "of_no_family"):
            (tmp_path / source / "config.json").write_text(
                json.dumps(config | {"model_type": model_type})
            )
            log = burnish(
                "compress",
                tmp_path / source,
                "-o",
                out,
                "--overwrite",
                "--scheme",
                scheme,
                "--method",
                "rtn",
            )
            assert_same_tensors(tensors_of(out), expected)
        assert "2 routers, dense by default" in log.stderr


@pytest.mark.parametrize("model_type", ["gemma2", "phi3", "gpt_neox", "opt", "cohere"])
def test_transformers_loads_other_architectures(model_type, rows, out, tmp_path):
    dense = peers.tiny_model(model_type, pad_token_id=0)
    dense.save_pretrained(tmp_path / "source")
    burnish("compress", tmp_path / "source", "-o", out, "--scheme", "W8A16")
    assert_close(peers.load(out), dense, rows[1])


@pytest.mark.parametrize(
    "flags", [[], ["--ignore", "re:.*1.mlp.down_proj"], ["--layer-scheme", "re:.*self_attn=W8A16"]]
)
def test_a_vision_model_keeps_its_tower_and_loads_under_its_new_names(flags, rows, out, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlavaConfig(
        text_config=peers.tiny_model().config,
        vision_config=sizes | {"num_hidden_layers": 2, "image_size": 28, "patch_size": 14},
    )
    dense = transformers.LlavaForConditionalGeneration(config).eval()
    dense.save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--scheme", "FP8_DYNAMIC", *flags]
    assert burnish_json(*command)["quantized_layers"] == (13 if "--ignore" in flags else 14)
    assert_close(peers.load(out, type(dense)), dense, rows[1])


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "modernbert"])
def test_a_tied_head_of_another_name_is_not_claimed(model_type, rows, out, tmp_path):
    sizes = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=260, pad_token_id=0, **sizes)
    dense = transformers.AutoModelForMaskedLM.from_config(config).eval()
    dense.save_pretrained(tmp_path / "source")
    burnish("compress", tmp_path / "source", "-o", out, "--scheme", "FP8_DYNAMIC")
    assert_close(peers.load(out, type(dense)), dense, rows[1])


@pytest.mark.parametrize(
    ("model_type", "flags", "loads"),
    [
        ("mixtral", ["W8A16"], True),
        ("mixtral", ["NVFP4A16"], False),
        ("mixtral", ["W8A16", "--ignore", "re:.*experts"], False),
        ("qwen3_moe", ["FP8_DYNAMIC"], True),
        ("llama4_text", ["W8A16"], True),
        ("llama4_text", ["W8A16", "--ignore", "re:.*down_proj", "--runtime=transformers"], True),
        ("gpt_oss", ["W8A16"], False),
        ("gpt_oss", ["W8A16", "--ignore", "re:.*experts"], True),
    ],
)
def test_transformers_runs_experts_or_stops(model_type, flags, loads, rows, out, tmp_path):
    settings = {"num_local_experts": 3, "num_experts_per_tok": 3, "head_dim": 32}
    dense = peers.tiny_model(model_type, **(EXPERTS | settings), intermediate_size_mlp=128)
    for parameter in dense.parameters():
        parameter.data *= 0.2 if parameter.ndim > 1 else 1
    dense.save_pretrained(tmp_path / "source")
    result = burnish_json("compress", tmp_path / "source", "-o", out, "--scheme", *flags)
    assert result["runtimes"][1]["status"] == ("loads" if loads else "refuses")
    if loads:
        assert_close(peers.load(out), dense, rows[1])
    else:
        with pytest.raises(ValueError, match="would misread"):
            peers.load(out)


def test_a_matrix_with_a_row_for_each_token_stays_dense(out, tmp_path):
    tensors = {"body.w.weight": torch.ones(50, 32), "body.0.up.weight": torch.ones(50, 32)}
    source = write_checkpoint(tmp_path / "source", tensors, vocab_size=50)
    burnish("compress", source, "-o", out, "--scheme", "MXFP8")
    assert [name for name in tensors_of(out) if "scale" in name] == ["body.0.up.weight_scale"]


def test_gpt_oss_runs_packed_and_is_decoded_as_it_is_read(out, tmp_path):
    model = tiny_of("gpt_oss", num_hidden_layers=1, layer_types=["full_attention"])
    stem = "model.layers.0.mlp.experts."
    dense = {name: x.bfloat16() for name, x in model.state_dict().items()}
    packed = dict(dense)
    for name, shape in {"gate_up_proj": (6, 128, 4), "down_proj": (6, 128, 2)}.items():
        blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        scales = torch.randint(118, 124, shape, dtype=torch.uint8)
        del packed[stem + name]
        packed |= {f"{stem}{name}_blocks": blocks, f"{stem}{name}_scales": scales}
        dense[stem + name] = convert_moe_packed_tensors(blocks, scales).contiguous()
    config = model.config.to_dict()
    source = write_checkpoint(tmp_path / "source", packed, {"quant_method": "mxfp4"}, **config)
    burnish("convert", source, "-o", tmp_path / "dense", "--to", "dense")
    assert_same_tensors(tensors_of(tmp_path / "dense"), dense)
    model.load_state_dict(dense)
    peers.assert_same_logits(source, peers.random_rows([30]), tmp_path, model, ranks=2)
    burnish(
        "compress", source, "-o", tmp_path / "pruned", "--sparsity", "0.01", "--prune", "magnitude"
    )
    pruned = tensors_of(tmp_path / "pruned")  # The stacks have more zeros than that already.
    assert all(torch.equal(pruned[name], x) for name, x in dense.items() if stem in name)

    # MXFP4 holds these values exactly. The rows of gate and up alternate in the stack.
    burnish("compress", source, "-o", out, "--scheme", "MXFP4A16")
    assert f"{stem}1.w13_weight_packed" in tensors_of(out)
    burnish("convert", out, "-o", tmp_path / "again", "--to", "dense")
    again = tensors_of(tmp_path / "again")
    assert all(torch.equal(again[name], x) for name, x in dense.items() if stem in name)


def test_a_quantized_source_gives_what_its_dense_form_gives(wide, out, tmp_path):
    blocks, dense, direct = (tmp_path / name for name in ("blocks", "dense", "direct"))
    burnish("compress", wide["bfloat16"], "-o", blocks, "--scheme", "FP8_BLOCK")
    burnish("convert", blocks, "-o", dense, "--to", "dense")
    expected = tensors_of(peers.llm_compressor(dense, tmp_path / "peer", "NVFP4A16"))
    renamed = {k.replace("_scale", "_scale_inv"): v for k, v in tensors_of(blocks).items()}
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    write_checkpoint(direct, renamed, section, **json.loads((dense / "config.json").read_text()))
    for source in (blocks, direct):
        log = burnish(
            "compress", source, "-o", out, "--overwrite", "--scheme", "NVFP4A16", "--method", "rtn"
        ).stderr
        assert "already quantized" in log
        assert_same_tensors(tensors_of(out), expected)


def test_what_needs_to_run_an_unknown_model_is_refused(out, tmp_path):
    tensors = {"a.weight": torch.ones(4, 48)}
    source = write_checkpoint(tmp_path / "source", tensors, model_type="novel")
    command = ["compress", source, "-o", out, "--scheme"]
    assert_refused(*command, "FP8", naming=['"novel"', "FP8_DYNAMIC"])
    assert_refused(*command, "MXFP4", naming=["a: 48 input columns", "groups of 32"])
    assert not out.exists()
