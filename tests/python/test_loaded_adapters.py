"""LoRA adapters in the Python API, and the files that go along with them."""

import json
import shutil
import tempfile
from pathlib import Path

import peers
import peft
import peft.helpers
import pytest
import torch
from adapters import (
    ATTENTION,
    ROW,
    STACKS,
    TIED,
    edit_json,
    fine_tuned,
)
from families import tiny_of
from product import burnish

from burnish import InputError, oneshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

W8A16 = peers.recipe_text(
    QuantizationModifier={"scheme": "W8A16", "ignore": ["lm_head", "re:.*gate$"]}
)


def with_pissa(folder):
    return fine_tuned(peers.load(folder), init_lora_weights="pissa", **ATTENTION)


def with_all_kinds_of_layer(folder):
    options = {"modules_to_save": ["lm_head"], "trainable_token_indices": ROW[:3], "use_dora": True}
    return fine_tuned(peers.load(folder), **options, **ATTENTION)


def with_a_second_adapter_active(folder):
    tuned = fine_tuned(peers.load(folder), modules_to_save=["norm"], **ATTENTION)
    tuned.add_adapter("second", peft.LoraConfig(init_lora_weights=False, target_modules=["o_proj"]))
    tuned.set_adapter("second")
    return tuned


def with_transformers_own_adapter(folder):
    model = peers.load(folder)
    model.add_adapter(peft.LoraConfig(init_lora_weights=False, **ATTENTION))
    return model.eval()


def with_an_adapter_that_transformers_loaded(folder):
    model = peers.load(folder)
    with tempfile.TemporaryDirectory() as saved:
        fine_tuned(peers.load(folder), **ATTENTION).save_pretrained(saved)
        model.load_adapter(saved)
    return model.eval()


def with_an_untied_head(_):
    return fine_tuned(tiny_of("llama", **TIED), target_modules=["q_proj", "lm_head"])


def with_stacked_experts(_):
    return fine_tuned(tiny_of("qwen3_moe", moe_intermediate_size=128), **STACKS)


@pytest.mark.parametrize(
    "make",
    [
        with_pissa,
        with_all_kinds_of_layer,
        with_a_second_adapter_active,
        with_transformers_own_adapter,
        with_an_adapter_that_transformers_loaded,
        with_an_untied_head,
        with_stacked_experts,
    ],
)
def test_oneshot_merges_a_loaded_adapter_exactly_once(make, tiny, out):
    tuned = make(tiny)
    expected = peers.logits_of(tuned, ROW)
    result = oneshot(tuned, recipe=W8A16, quiet=True)
    found = peers.logits_of(result, ROW)
    assert (found - expected).norm() < 0.05 * expected.norm()
    assert torch.equal(peers.logits_of(tuned, ROW), found)
    assert not [name for name in tuned.state_dict() if "lora" in name]
    tuned.save_pretrained(out)
    assert "quantization_config" in json.loads((out / "config.json").read_text())
    assert not list(out.glob("adapter*"))
    if make is not with_stacked_experts:  # transformers does not load those quantized.
        torch.testing.assert_close(peers.logits_of(peers.load(out), ROW), found, atol=1e-4, rtol=0)


def test_the_output_has_all_else_that_the_fine_tune_saved(tiny, adapter, out, tmp_path):
    base = shutil.copytree(tiny, tmp_path / "base")
    (base / "LICENSE").write_text("Of the base")
    (adapter / "LICENSE").write_text("Of the adapter")
    (adapter / "notes.txt").write_text("Private")
    (adapter / "generation_config.json").write_text('{"eos_token_id": 7}')
    (adapter / "value_head.pt").write_bytes(b"head")
    log = burnish("compress", base, "--adapter", adapter, "-o", out, "--scheme", "W8A16").stderr
    assert "adapter/notes.txt" in log
    assert peers.load(out).generation_config.eos_token_id == 7
    found = [(out / name).read_text() for name in ("LICENSE", "ADAPTER_LICENSE", "value_head.pt")]
    assert found == ["Of the base", "Of the adapter", "head"]


def test_save_pretrained_never_replaces_the_base_of_an_adapter(tiny, adapter, out):
    burnish("compress", tiny, "-o", out, "--sparsity", "0.1", "--prune", "magnitude")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(out))
    with pytest.raises(InputError, match="own folder") as refusal:
        oneshot(adapter, recipe=W8A16, quiet=True).save_pretrained(out)
    shutil.rmtree(Path(str(refusal.value).rpartition(" kept in ")[2][:-1]).parent)


def test_oneshot_takes_an_adapter_for_a_folder_or_a_loaded_model(tiny, adapter, tmp_path):
    expected = peers.tensors_of(oneshot(adapter, recipe=W8A16, output_dir=tmp_path / "0").folder)
    for name, model in (("1", tiny), ("2", peers.load(tiny))):
        oneshot(model, adapter=adapter, recipe=W8A16, output_dir=tmp_path / name)
        peers.assert_same_tensors(peers.tensors_of(tmp_path / name), expected)


def test_oneshot_leaves_a_model_that_it_refuses_as_it_was(tiny, adapter):
    def assert_refused_with(message, **arguments):
        before = peers.logits_of(tuned, ROW)
        with pytest.raises(InputError, match=message):
            oneshot(tuned, **({"recipe": W8A16} | arguments))
        assert torch.equal(peers.logits_of(tuned, ROW), before)

    tuned = with_a_second_adapter_active(tiny)
    assert_refused_with("NO_SUCH", recipe=W8A16.replace("W8A16", "NO_SUCH"))
    assert_refused_with("an adapter already", adapter=adapter)
    with tuned.disable_adapter():
        assert_refused_with("0 active adapters")
    with peft.helpers.rescale_adapter_scale(tuned, 0.5):
        assert_refused_with("rescaled")
    tuned.merge_adapter()
    assert_refused_with("merged already")
    tuned.unmerge_adapter()
    tuned.base_model.set_adapter(["default", "second"])
    assert_refused_with("2 active adapters")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    tuned = peft.get_peft_model(peers.load(tiny), config)
    assert_refused_with("PROMPT_TUNING")
