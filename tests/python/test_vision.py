"""Vision families, against transformers with their real processors."""

import json
from functools import cache
from types import SimpleNamespace

import peers
import pytest
import torch
import vision
from peers import recipe_text, tensors_of
from product import LOGITS_TOOL, assert_refused, burnish, burnish_json, run
from safetensors.torch import load_file
from vision import chat, picture

FAMILIES = list(vision.SETTINGS)
DISTINCT = ["qwen2_vl", "qwen3_vl", "mllama", "idefics3", "llava", "gemma3"]
ONE = chat(0, "What is this?"), [picture(0)]
TWO = chat("Compare", 0, "with this one", 1, "please."), [picture(1, 24, 70), picture(2, 64, 48)]
ROWS = [ONE, TWO, (chat("No image here."), []), (chat(0, 1, "Two at once."), TWO[1])]
W4 = {"weights": {"num_bits": 4, "group_size": 32}, "targets": ["Linear"]}
TOWERS = "re:.*(vis|connector|projector)"


def tokenize(folder, dataset, *flags):
    burnish(
        "tokenize", folder, "--dataset", dataset, "-o", dataset.with_suffix(".safetensors"), *flags
    )
    return dataset.with_suffix(".safetensors")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Its token set starts with ROWS, and goes on with rows that are like them."""

    @cache
    def make(family):
        folder = tmp_path_factory.mktemp(family)
        model, processor = vision.save_tiny(family, folder / "model")
        more = [(chat(0, f"Row {i**9}?"), [picture(9 + i, 64, 32 + i)]) for i in range(16)]
        chats = vision.write_chats(folder, ROWS + more)
        tokens = tokenize(folder / "model", chats)
        return SimpleNamespace(
            folder=folder / "model", model=model, processor=processor, chats=chats, tokens=tokens
        )

    return make


def assert_same_logits(folder, tokens, model, processor, scratch, ranks=1, tolerance=1e-4):
    (scratch / "logits").unlink(missing_ok=True)
    run(LOGITS_TOOL, folder, tokens, scratch / "logits", ranks)
    ours = load_file(scratch / "logits")
    for i, row in enumerate(ROWS):
        with torch.no_grad():
            expected = model(**vision.inputs_of(processor, *row)).logits[0]
        close = {"rtol": 0, "atol": tolerance * expected.abs().max().item()}
        torch.testing.assert_close(ours[f"prefill.{i}"], expected, **close)
        torch.testing.assert_close(
            ours[f"decoded.{i}"], expected[-len(ours[f"decoded.{i}"]) :], **close
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_equal_transformers_for_one_image_two_and_none(family, saved, tmp_path):
    own = saved(family)
    for ranks in (1, 2):
        assert_same_logits(own.folder, own.tokens, own.model, own.processor, tmp_path, ranks)


def test_llava_with_siglip_and_several_feature_layers(tmp_path):
    settings = {"vision_config": vision.TILES | {"model_type": "siglip_vision_model"}}
    settings |= {"vision_feature_layer": [0, -1], "vision_feature_select_strategy": "full"}
    model, processor = vision.save_tiny("llava", tmp_path / "model", **settings)
    chats = vision.write_chats(tmp_path, ROWS)
    assert_same_logits(
        tmp_path / "model", tokenize(tmp_path / "model", chats), model, processor, tmp_path
    )


def compress(own, out, **modifiers):
    flags = ["--recipe", recipe_text(**modifiers), "--dataset", own.tokens, "--overwrite"]
    return burnish_json(
        "compress", own.folder, "-o", out, *flags, "--samples", 20, "--eval-samples", 0
    )


def kl_of(own, out):
    return burnish_json(
        "eval", out, "--reference", own.folder, "--dataset", own.tokens, "--samples", 20
    )["kl"]


def load_decoded(out):
    """The peers' release of transformers is too old to decode a packed tower as it loads it."""
    if "dequantize" in json.loads((out / "config.json").read_text())["quantization_config"]:
        burnish("convert", out, "-o", out := out.with_name("dense"), "--to", "dense")
    return vision.load(out)


def is_towers(name):
    return any(part in name for part in ("vis", "connector", "projector"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scheme", ["W4A16", "W8A8"])
def test_transformers_loads_the_output_and_generates(family, scheme, saved, out, tmp_path):
    own = saved(family)
    result = burnish_json(
        "compress", own.folder, "-o", out, "--scheme", scheme, "--dataset", own.tokens
    )
    assert result["evaluation"]["kl"] < (0.2 if scheme == "W4A16" else 0.01)
    before, after = tensors_of(own.folder), tensors_of(out)
    assert all(torch.equal(x, after[name]) for name, x in before.items() if is_towers(name))
    for path in own.folder.iterdir():
        if path.name not in ("config.json", "model.safetensors"):
            assert path.read_bytes() == (out / path.name).read_bytes()
    if (family, scheme) == ("qwen3_vl_moe", "W8A8"):  # transformers does not take INT8 experts.
        assert result["runtimes"][1]["status"] == "refuses"
        with pytest.raises(RuntimeError, match="conversion"):
            vision.load(out)
        return
    model = vision.load(out)
    assert_same_logits(
        out,
        own.tokens,
        model,
        own.processor,
        tmp_path,
        tolerance=1e-4 if scheme == "W4A16" else 0.1,
    )
    inputs = vision.inputs_of(own.processor, *ONE)
    assert (
        model.generate(**inputs, max_new_tokens=3, min_new_tokens=3).shape[1]
        == inputs["input_ids"].shape[1] + 3
    )


@pytest.mark.parametrize("family", DISTINCT)
def test_a_targeted_tower_gains_from_gptq_and_loads(family, saved, out, tmp_path):
    own = saved(family)
    fields = {"config_groups": {"tower": W4 | {"targets": [TOWERS]}}}
    compress(own, out, QuantizationModifier=fields)
    rounded = kl_of(own, out)
    compress(own, out, GPTQModifier=fields)
    assert kl_of(own, out) < 0.8 * rounded
    assert all(is_towers(name) for name in tensors_of(out) if name.endswith("_packed"))
    assert_same_logits(out, own.tokens, load_decoded(out), own.processor, tmp_path)


@pytest.mark.parametrize("family", DISTINCT)
@pytest.mark.parametrize("modifier", ["AWQModifier", "SmoothQuantModifier"])
def test_smoothing_keeps_the_function_of_towers_and_text(family, modifier, saved, out, tmp_path):
    own = saved(family)
    fine = {
        "config_groups": {"all": W4 | {"weights": {"num_bits": 8, "group_size": 32}}},
        "ignore": ["lm_head"],
    }
    compress(own, out, **{modifier: {}}, GPTQModifier=fine)
    assert kl_of(own, out) < 1e-3
    before, after = tensors_of(own.folder), tensors_of(out)
    changed = {
        is_towers(name)
        for name, x in before.items()
        if "norm" in name and not torch.equal(x, after[name])
    }
    assert changed == {False, True}
    assert_same_logits(out, own.tokens, load_decoded(out), own.processor, tmp_path)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3", "mllama"])
def test_aiming_gains_through_towers_and_text(family, saved, out):
    own = saved(family)
    fields = {"config_groups": {"all": W4}, "ignore": ["lm_head"]}
    compress(own, out, GPTQModifier=fields)
    swept = kl_of(own, out)
    compress(own, out, **{"RefineModifier" if family == "mllama" else "DistillModifier": fields})
    assert kl_of(own, out) < 0.85 * swept


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_autoround_learns_from_rows_with_images(family, saved, out):
    own = saved(family)
    fields = {"config_groups": {"text": W4}, "ignore": ["lm_head", TOWERS]}
    compress(own, out, QuantizationModifier=fields)
    rounded = kl_of(own, out)
    compress(own, out, AutoRoundModifier=fields | {"iters": 30})
    assert kl_of(own, out) < 0.7 * rounded


def test_a_tower_is_pruned_and_ranks_divide_its_images(saved, out, tmp_path):
    own = saved("qwen2_5_vl")
    recipe = recipe_text(SparseGPTModifier={"mask_structure": "2:4", "ignore": ["lm_head"]})
    flags = ["compress", own.folder, "--recipe", recipe, "--dataset", own.tokens]
    one, two = (burnish_json(*flags, "-o", tmp_path / str(n), "--tp", n) for n in (1, 2))
    assert two["evaluation"]["kl"] == pytest.approx(one["evaluation"]["kl"], 0.05)
    tensors = tensors_of(tmp_path / "2")
    assert all(
        peers.is_two_of_four(x) for name, x in tensors.items() if "visual" in name and x.ndim == 2
    )


def test_eval_scores_the_text_of_rows_with_images(saved):
    own = saved("idefics3")
    losses = []
    for row in ROWS:
        inputs = vision.inputs_of(own.processor, *row)
        ids = inputs["input_ids"][0, 1:]
        loss = torch.nn.functional.cross_entropy(
            own.model(**inputs).logits[0, :-1], ids, reduction="none"
        )
        losses += loss[ids != vision.IMAGE].tolist()
    result = burnish_json("eval", own.folder, "--dataset", own.chats, "--samples", len(ROWS))
    assert result["tokens"] == len(losses)
    assert result["perplexity"] == pytest.approx(torch.tensor(losses).mean().exp().item(), 1e-4)


@pytest.mark.parametrize("family", ["qwen2_vl", "mllama"])
def test_generate_answers_as_transformers_does(family, saved, tmp_path):
    own = saved(family)
    flags = ["--max-tokens", 12, "--tp", 2]
    for i, image in enumerate(TWO[1]):
        image.save(tmp_path / f"{i}.png")
        flags += ["--image", tmp_path / f"{i}.png"]
    prompts = ["Which?", "A longer question."]
    result = burnish_json(
        "generate", own.folder, *flags, "--prompt", prompts[0], "--prompt", prompts[1]
    )
    for prompt, completion in zip(prompts, result["completions"], strict=True):
        inputs = vision.inputs_of(
            own.processor, chat(0, 1, prompt)[:1], TWO[1], add_generation_prompt=True
        )
        expected = own.model.generate(**inputs, max_new_tokens=12, do_sample=False)
        assert completion["token_ids"] == expected[0, inputs["input_ids"].shape[1] :].tolist()


def test_a_cut_takes_whole_images_and_says_so(saved):
    own = saved("idefics3")
    ids = vision.inputs_of(own.processor, *TWO)["input_ids"][0].tolist()
    last = len(ids) - ids[::-1].index(vision.IMAGE)
    command = ["eval", own.folder, "--dataset", own.tokens, "--samples", 2]
    assert "cut off 1 image entirely" in burnish(*command, "--seq-len", last - 1).stderr
    assert "warning" not in burnish(*command, "--seq-len", last).stderr
    assert_refused(*command, "--seq-len", 12, naming=["No image fits", f"--seq-len {len(ids)}"])


def test_an_image_option_reaches_the_processor(saved, tmp_path):
    own = saved("qwen2_vl")
    flags = ["tokenize", own.folder, "--dataset", own.chats, "-o", tmp_path / "set.safetensors"]
    assert_refused(*flags, "--image-option", "max_pixel=1", naming=["`max_pixel`", "max_pixels"])
    burnish(*flags, "--image-option", "max_pixels=256")
    assert len(load_file(tmp_path / "set.safetensors")["1.pixel_values"]) <= 2 * 256 / 16


def test_what_cannot_work_with_images_is_refused(saved, tiny, ids, out):
    own, other = saved("qwen2_vl"), saved("llava")
    command = ["compress", own.folder, "-o", out, "--recipe"]
    whole = recipe_text(GPTQModifier={"config_groups": {"all": W4}})
    assert_refused(*command, whole, "--dataset", ids, naming=["no sample has an image"])
    assert_refused(
        *command, whole, "--dataset", other.tokens, naming=["safetensors sample ", "does not suit"]
    )
    assert_refused(*command, recipe_text(SpinQuantModifier={}), naming=["image features"])
    assert_refused(*command, recipe_text(QuIPModifier={}), naming=["cannot rotate a tower"])
    assert_refused("eval", tiny, "--dataset", own.tokens, naming=["sample 1", "no vision tower"])
    assert_refused(
        "generate", tiny, "--prompt", "Hi", "--image", own.chats, naming=["no vision tower"]
    )
    training = ["--config", "{sparsity: 0.5}", "--steps", 1, "--dataset", own.tokens]
    assert_refused("train", own.folder, "-o", out, *training, naming=["text alone"])
    assert not out.exists()
