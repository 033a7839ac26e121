"""`convert` and `diff`. Other tools' checkpoints are built here, bit by bit, from their layouts."""

import json
import shutil

import peers
import pytest
import torch
from peers import assert_same_tensors, tensors_of
from product import assert_refused, burnish, burnish_json, write_checkpoint
from safetensors.torch import save_file

ROWS, COLUMNS, GROUP = 64, 96, 32


def words(fields, bits):
    """Each row as a little-endian stream, in int32."""
    streams = [sum(field << (i * bits) for i, field in enumerate(row)) for row in fields.tolist()]
    data = b"".join(stream.to_bytes(fields.shape[1] * bits // 8, "little") for stream in streams)
    return torch.frombuffer(bytearray(data), dtype=torch.int32).reshape(len(streams), -1)


class Layer:
    """Unsigned codes and zero points, and F16 scales."""

    def __init__(self, bits, symmetric=False, scattered=False):
        torch.manual_seed(bits)
        self.bits = bits
        self.codes = torch.randint(1 << bits, (ROWS, COLUMNS))
        self.scales = (0.01 + torch.rand(ROWS, COLUMNS // GROUP)).half()
        self.zeros = torch.randint(1 << bits, self.scales.shape)
        if symmetric:
            self.zeros[:] = 1 << (bits - 1)
        self.groups = (torch.randperm if scattered else torch.arange)(COLUMNS).int() // GROUP
        steps = self.codes - self.zeros[:, self.groups]
        self.dense = {"up.weight": steps.half() * self.scales[:, self.groups]}

    def as_gptq(self, version):
        zeros = (self.zeros - int(version == "gptq")) % (1 << self.bits)
        return {
            "up.qweight": words(self.codes, self.bits).T.contiguous(),
            "up.qzeros": words(zeros.T, self.bits),
            "up.scales": self.scales.T.contiguous(),
            "up.g_idx": self.groups,
        }

    def as_awq(self):
        order = [8 * word + i for word in range(ROWS // 8) for i in (0, 2, 4, 6, 1, 3, 5, 7)]
        return {
            "up.qweight": words(self.codes[order].T, 4),
            "up.qzeros": words(self.zeros[order].T, 4),
            "up.scales": self.scales.T.contiguous(),
        }


@pytest.fixture
def convert(tmp_path):
    def to(source, dialect):
        output = tmp_path / f"{source.name}-{dialect}"
        burnish("convert", source, "-o", output, "--to", dialect)
        return output

    return to


def gptq_section(bits, version, symmetric=False):
    section = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "sym": symmetric}
    return section | {"checkpoint_format": version}


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("version", "symmetric"), [("gptq", 0), ("gptq", 1), ("gptq_v2", 0)])
def test_gptq_decodes_and_survives_a_round_trip(bits, version, symmetric, convert, tmp_path):
    layer = Layer(bits, symmetric)
    section = gptq_section(bits, version, bool(symmetric))
    source = write_checkpoint(tmp_path / "source", layer.as_gptq(version), section)
    assert_same_tensors(tensors_of(convert(source, "dense")), layer.dense)
    back = convert(convert(source, "compressed-tensors"), "gptq")
    assert_same_tensors(tensors_of(back), layer.as_gptq("gptq" if symmetric else "gptq_v2"))


def test_awq_decodes_and_becomes_gptq_and_back(convert, tmp_path):
    layer = Layer(4)
    source = write_checkpoint(tmp_path / "source", layer.as_awq())
    (source / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 32, "version": "GEMM"}')
    assert_same_tensors(tensors_of(convert(source, "dense")), layer.dense)
    gptq = convert(source, "gptq")
    assert not (gptq / "quant_config.json").exists()
    assert_same_tensors(tensors_of(gptq), layer.as_gptq("gptq_v2"))
    assert_same_tensors(tensors_of(convert(gptq, "awq")), layer.as_awq())


def test_scattered_groups_decode_but_fit_no_other_layout(convert, out, tmp_path):
    layer = Layer(4, scattered=True)
    source = write_checkpoint(tmp_path / "source", layer.as_gptq("gptq"), gptq_section(4, "gptq"))
    assert_same_tensors(tensors_of(convert(source, "dense")), layer.dense)
    for dialect in ("awq", "compressed-tensors"):
        assert_refused("convert", source, "-o", out, "--to", dialect, naming=["up:", "g_idx"])


@pytest.mark.parametrize("bits", [3, 4])
def test_squeezellm_decodes_with_its_outliers(bits, convert, out, tmp_path):
    codes = Layer(bits).codes
    table = torch.randn(ROWS, 1 << bits)
    sparse = (torch.randn(ROWS, COLUMNS) * (torch.rand(ROWS, COLUMNS) < 0.02)).to_sparse_csr()
    whole, places = torch.randn(COLUMNS, 2), torch.tensor([5, 60], dtype=torch.int32)
    tensors = {"qweight": words(codes, bits).T.contiguous(), "lookup_table": table}
    tensors |= {"rows": sparse.crow_indices().int(), "cols": sparse.col_indices().int()}
    tensors |= {"vals": sparse.values(), "full_rows": whole, "full_row_indices": places}
    source = write_checkpoint(tmp_path / "source", {f"up.{k}": v for k, v in tensors.items()})
    (source / "quant_config.json").write_text(json.dumps({"wbits": bits}))
    expected = (table.gather(1, codes) + sparse.to_dense()).index_add(0, places, whole.T)
    assert_same_tensors(tensors_of(convert(source, "dense")), {"up.weight": expected})
    assert_refused("convert", source, "-o", out, "--to", "gptq", naming=["grid", "--to dense"])


def test_modelopt_decodes_and_keeps_its_cache_scales(convert, tmp_path):
    torch.manual_seed(0)
    codes = torch.randint(16, (ROWS, COLUMNS))
    scales = (1 + 100 * torch.rand(ROWS, COLUMNS // 16)).to(torch.float8_e4m3fn)
    tensors = {"weight": words(codes, 4).view(torch.uint8), "weight_scale": scales}
    tensors |= {
        name: torch.tensor(2.0**-9) for name in ("weight_scale_2", "input_scale", "k_scale")
    }
    source = write_checkpoint(tmp_path / "source", {f"a.k_proj.{k}": v for k, v in tensors.items()})
    section = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
    (source / "hf_quant_config.json").write_text(json.dumps({"quantization": section}))
    points = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([points, -points])[codes] * scales.float().repeat_interleave(16, 1) / 512
    expected = {"a.k_proj.weight": values.bfloat16()}
    assert_same_tensors(tensors_of(convert(source, "dense")), expected)
    converted = tensors_of(convert(source, "compressed-tensors"))
    assert converted["a.k_scale"] == 2.0**-9
    assert converted["a.k_proj.input_global_scale"] == 512


@pytest.mark.parametrize("scheme", ["W5A16", "W8A8", "FP8_BLOCK", "NVFP4A16", "MXFP6A8"])
def test_llm_compressors_output_decodes_as_in_transformers(scheme, wide, convert, tmp_path):
    peer = peers.llm_compressor(wide["float32"], tmp_path / "peer", scheme)
    expected = peers.load(peer)
    for name, weight in peers.load(convert(peer, "dense")).named_parameters():
        assert torch.equal(weight, expected.get_parameter(name)), name


def test_another_tools_checkpoint_runs_as_it_is(wide, rows, convert, out, tmp_path):
    burnish("compress", wide["float16"], "-o", out, "--scheme", "W4A16_ASYM")
    model = peers.load(convert(out, "dense"))
    for dialect in ("awq", "gptq"):
        # test_ranks.py has decoding, where the weights are not rounded to float16.
        peers.assert_same_logits(convert(out, dialect), rows[:2], tmp_path, model, cached=False)


@pytest.mark.parametrize(
    ("flags", "dialect", "naming"),
    [
        (["W8A16"], "awq", ["it is int8", "AWQ cannot store"]),
        (["NVFP4A16"], "gptq", ["NVFP4", "GPTQ cannot store"]),
        (["W4A8"], "awq", ["activations"]),
        (["W4A16", "--layer-scheme", "re:.*mlp=W8A16"], "gptq", ["only one scheme"]),
        (["W4A16"], "awq", ["F16", "would change"]),
        (["W4A16"], "gguf", ["gguf", "dense, compressed-tensors, awq, gptq"]),
    ],
)
def test_a_conversion_that_would_lose_something_is_refused(flags, dialect, naming, tiny, tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    burnish("compress", tiny, "-o", source, "--scheme", *flags)
    assert_refused("convert", source, "-o", out, "--to", dialect, naming=naming)
    assert not out.exists()


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_a_quantized_head_is_known_by_any_name(family, convert, out, tmp_path):
    peers.tiny_model(family, vocab_size=256).half().save_pretrained(tmp_path / "dense")
    recipe = peers.recipe_text(QuantizationModifier={"scheme": "W4A16"})
    burnish("compress", tmp_path / "dense", "-o", out, "--recipe", recipe)
    config = json.loads((convert(out, "gptq") / "config.json").read_text())
    assert config["quantization_config"]["lm_head"] is True
    assert_refused("convert", out, "-o", tmp_path / "awq", "--to", "awq", naming=["head dense"])


def test_a_conversion_decodes_the_same_whatever_the_type_of_its_scales(wide, convert, out):
    burnish("compress", wide["bfloat16"], "-o", out, "--scheme", "W4A16")
    assert burnish_json("diff", out, convert(out, "awq"), "--decoded")["same"]


def test_what_would_decode_wrongly_is_refused(out, tmp_path):
    def refused(name, tensors, section, naming):
        source = write_checkpoint(tmp_path / name, tensors, section)
        for dialect in ("dense", "compressed-tensors"):
            assert_refused("convert", source, "-o", out, "--to", dialect, naming=naming)

    tensors = Layer(4).as_gptq("gptq")
    del tensors["up.g_idx"]
    refused("order", tensors, gptq_section(4, "gptq") | {"desc_act": True}, ["up.g_idx"])
    tensors = {"up.weight_packed": torch.ones(1, 16), "up.weight_scale": torch.full((1, 1), 255)}
    section = {"config_groups": {"MXFP4A16": ["Linear"]}}
    refused("nan", {k: v.byte() for k, v in tensors.items()}, section, ["up.weight", "damaged"])


def test_diff_names_and_measures_what_differs(tiny, tmp_path):
    peers.load(tiny).save_pretrained(tmp_path / "sharded", max_shard_size="200KB")
    assert burnish_json("diff", tiny, tmp_path / "sharded")["same"]

    other = shutil.copytree(tiny, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    (other / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.5}))
    tensors = {name: tensor.clone() for name, tensor in tensors_of(tiny).items()}
    norm = tensors["lm_head.weight"].norm().item()
    tensors["lm_head.weight"][7, :2] += torch.tensor([3.0, -4.0])
    tensors["extra"] = tensors.pop("model.norm.weight")
    save_file(tensors, other / "model.safetensors")

    text = burnish("diff", tiny, other, check=False)
    assert text.returncode == 1
    assert "lm_head.weight: 2 of 33,280 elements changed, by up to 4" in text.stdout
    result = burnish_json("diff", tiny, other, check=False)
    assert result["config"] == [{"key": "rms_norm_eps", "first": 1e-6, "second": 0.5}]
    extra, head, gone = result["tensors"]
    assert (extra["name"], extra["first"], extra["second"]) == ("extra", None, "F32 [128]")
    assert (gone["name"], gone["second"]) == ("model.norm.weight", None)
    assert head["relative_difference"] == pytest.approx(5 / norm, rel=1e-5)


def test_a_decoded_diff_gives_each_layers_error(tiny, out):
    burnish("compress", tiny, "-o", out, "--scheme", "NVFP4A16")
    result = burnish_json("diff", tiny, out, "--decoded", check=False)
    assert (len(result["tensors"]), result["config"]) == (14, [])
    dense, decoded = peers.load(tiny), peers.load(out)
    for tensor in result["tensors"]:
        a, b = (model.get_parameter(tensor["name"]) for model in (dense, decoded))
        assert tensor["max_difference"] == (a - b).abs().max().item()
        assert tensor["relative_difference"] == pytest.approx(
            ((a - b).norm() / a.norm()).item(), rel=1e-4
        )
