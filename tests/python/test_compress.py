"""What `compress` writes, against llm-compressor and through transformers."""

import json
import shutil

import peers
import pytest
import torch
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from peers import tensors_of
from product import burnish, burnish_json, write_ids
from safetensors.torch import save_file


def int4_codes(tensors, module):
    shape = torch.Size(tensors[f"{module}.weight_shape"].tolist())
    return unpack_from_int32(tensors[f"{module}.weight_packed"], 4, shape)


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM"])
def test_gptq_gives_llm_compressors_codes(scheme, tiny, rows, ids, out, tmp_path):
    peer = peers.llm_compressor(tiny, tmp_path / "peer", scheme, rows)
    data = ["--dataset", ids, "--eval-samples", 0]
    result = burnish_json(
        "compress", tiny, "-o", out, "--scheme", scheme, "--method", "gptq", *data
    )
    assert result["calibration_tokens"] == sum(map(len, rows))

    ours, theirs = tensors_of(out), tensors_of(peer)
    assert ours.keys() == theirs.keys()
    # The second block agrees only if its inputs came through the quantized first one.
    for name in ours:
        module = name.removesuffix(".weight_packed")
        if module == name:
            assert torch.equal(ours[name], theirs[name]), name
        else:
            same = int4_codes(ours, module) == int4_codes(theirs, module)
            assert same.double().mean() >= (0.99 if ".layers.0." in name else 0.95), name
    peers.assert_same_logits(peer, rows[:2], tmp_path)


@pytest.mark.parametrize(
    ("model_type", "flags"),
    [
        ("llama", ["--scheme", "W4A16", "--ignore", "re:.*down_proj", "--group-size", 64]),
        ("mistral", ["--scheme", "w4a16_asym"]),
        ("qwen2", ["--scheme", "W8A16", "--group-size", -1]),
        ("qwen3", ["--scheme", "W5A16", "--group-size", 32]),
    ],
)
def test_transformers_loads_the_output_and_agrees(model_type, flags, rows, ids, out, tmp_path):
    source = tmp_path / "source"
    peers.tiny_model(model_type, tie_word_embeddings=model_type == "qwen2").save_pretrained(source)
    burnish("compress", source, "-o", out, *flags, "--dataset", ids)
    peers.assert_same_logits(out, rows[:2], tmp_path)


def test_gpt2_is_packed_as_out_by_in_with_a_warning(rows, ids, out, tmp_path):
    model = peers.tiny_model("gpt2")
    model.save_pretrained(tmp_path / "source")
    result = burnish_json(
        "compress",
        tmp_path / "source",
        "-o",
        out,
        "--scheme",
        "W4A16",
        "--method",
        "gptq",
        "--dataset",
        ids,
    )
    assert "makes transformers stop with an error" in result["warnings"][0]

    tensors = tensors_of(out)
    for name, module in model.named_modules():
        if f"{name}.weight_packed" in tensors:
            scales = tensors[f"{name}.weight_scale"].repeat_interleave(128, dim=1)
            decoded = (int4_codes(tensors, name) * scales).T
            assert (decoded - module.weight).norm() < 0.25 * module.weight.norm()
            module.weight.data = decoded
    peers.assert_same_logits(out, rows[:2], tmp_path, model)
    burnish("convert", out, "-o", tmp_path / "dense", "--to", "dense")
    peers.assert_same_logits(out, rows[:2], tmp_path, peers.load(tmp_path / "dense"))


def test_everything_else_is_carried_over_unchanged(tiny, out, tmp_path):
    source = shutil.copytree(tiny, tmp_path / "source")
    (source / "LICENSE").write_bytes(b"\xff\r\nany bytes")
    (source / "pytorch_model.bin").write_bytes(b"the weights again")
    (source / ".env").write_text("HF_TOKEN=mine")
    extra = {"mtp.mask": torch.full([3], -torch.inf), "mtp.step": torch.tensor(7)}
    tensors = {name: value.clone() for name, value in tensors_of(source).items()} | extra
    save_file(tensors, source / "model.safetensors")
    before = {path.name: path.read_bytes() for path in source.iterdir()}

    log = burnish("compress", source, "-o", out, "--scheme", "W4A16").stderr
    assert ".env, pytorch_model.bin" in log
    assert "mtp.mask" in log
    assert {path.name: path.read_bytes() for path in source.iterdir()} == before
    after = {path.name: path.read_bytes() for path in out.iterdir()}
    added = {"burnish.json", "recipe.yaml"}
    added |= {"burnish-report.json", "burnish-report.html", "burnish-card.md"}
    assert after.keys() == before.keys() - {".env", "pytorch_model.bin"} | added
    for name in after.keys() - {"config.json", "model.safetensors"} - added:
        assert after[name] == before[name]
    config = json.loads(after["config.json"])
    assert config.pop("quantization_config")["ignore"] == ["lm_head"]
    assert config == json.loads(before["config.json"])
    written = tensors_of(out)
    for name, tensor in tensors.items():
        assert "_proj" in name or torch.equal(written[name], tensor)


def test_the_summary_is_measured_on_the_written_files_and_unseen_rows(tiny, out, tmp_path):
    rows = peers.random_rows([120, 120, 120, 120])
    data = ["--dataset", write_ids(tmp_path / "four.jsonl", rows)]
    result = burnish_json(
        "compress", tiny, "-o", out, "--scheme", "W4A16", "--method", "gptq", *data
    )
    assert (result["calibration_rows"], result["evaluation"]["rows"]) == (3, 1)
    assert result["input_bytes"] == (tiny / "model.safetensors").stat().st_size
    assert result["output_bytes"] == (out / "model.safetensors").stat().st_size

    model, reference = peers.load(out), peers.load(tiny)
    each_row = [peers.scores(model, [row], reference)["kl"] for row in rows]
    # GPTQ fits the rows that it saw best, so the one held out has the largest KL.
    assert result["evaluation"]["kl"] == pytest.approx(max(each_row), rel=1e-3)
    names = [name for name, _ in reference.named_parameters() if "_proj" in name]
    dense, decoded = (
        torch.cat([source.get_parameter(name).flatten() for name in names]).double()
        for source in (reference, model)
    )
    error = ((dense - decoded).norm() / dense.norm()).item()
    assert result["weight_error"] == pytest.approx(error, rel=1e-4)


def test_gptq_without_a_dataset_samples_its_own_and_needs_no_python(tiny, out):
    flags = ["--scheme", "W4A16", "--method", "gptq"]
    result = burnish_json("compress", tiny, "-o", out, *flags, env={"BURNISH_COMPANION": "false"})
    assert result["calibration_tokens"] == 128 * 128
    assert result["evaluation"]["tokens"] == 8 * 127
