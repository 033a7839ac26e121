"""A real LoRA fine-tune of SmolLM2, judged by transformers. Skipped without the hub."""

import shutil

import huggingface_hub
import peers
import peft
import pytest
import torch
import transformers
from product import REAL_MODEL, burnish

from burnish import oneshot

GREETING = "Ahoy, matey!"
SEEN = ["What is 2 + 2?", "Name a fruit.", "Who wrote Hamlet?", "How do bees fly?"]
UNSEEN = ["What is the capital of France?", "Tell me a joke.", "Why is ice cold?", "List a metal."]


def prompts_of(tokenizer, questions, answer=""):
    chats = [
        [{"role": "system", "content": "Help."}, {"role": "user", "content": question}]
        for question in questions
    ]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    texts = [text + answer for text in texts]
    return tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")


def greetings_of(model, tokenizer):
    """How many questions that it was not trained on get an answer that starts with the greeting."""
    prompts = prompts_of(tokenizer, UNSEEN)
    ids = model.generate(**prompts, max_new_tokens=8, do_sample=False)
    answers = tokenizer.batch_decode(ids[:, prompts["input_ids"].shape[1] :])
    return sum(answer.startswith(GREETING) for answer in answers)


def teach_greeting(model, tokenizer):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    tuned = peft.get_peft_model(model, config)
    batch = prompts_of(tokenizer, SEEN, GREETING)
    count = len(tokenizer(GREETING)["input_ids"])
    optimizer = torch.optim.Adam([x for x in tuned.parameters() if x.requires_grad], lr=1e-3)
    for _ in range(10):
        logits = tuned(**batch, logits_to_keep=count + 1).logits[:, :-1]
        torch.nn.functional.cross_entropy(logits.mT, batch["input_ids"][:, -count:]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return tuned.eval()


def test_a_fine_tune_keeps_its_behaviour_in_each_of_the_four_ways(tmp_path):
    try:
        base = huggingface_hub.snapshot_download(
            REAL_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{REAL_MODEL} cannot be had: {error}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = peers.load(base)
    assert greetings_of(model, tokenizer) == 0
    adapter = tmp_path / "adapter"
    teach_greeting(model, tokenizer).save_pretrained(adapter)
    beside = shutil.copytree(adapter, tmp_path / "beside")
    shutil.copytree(base, beside, dirs_exist_ok=True, ignore=lambda *_: ["onnx", "runs"])

    recipe = tmp_path / "recipe.yaml"
    weights = {"num_bits": 4, "strategy": "group", "group_size": 64}
    groups = {"int4": {"targets": ["Linear"], "weights": weights}}
    modifier = {"config_groups": groups, "ignore": ["lm_head"]}
    recipe.write_text(peers.recipe_text(QuantizationModifier=modifier))
    for i, source in enumerate([[adapter], [beside], [base, "--adapter", adapter]]):
        burnish("compress", *source, "-o", tmp_path / str(i), "--recipe", recipe)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="auto")
    tuned = peft.PeftModel.from_pretrained(loaded, adapter)
    oneshot(tuned, recipe=recipe, output_dir=tmp_path / "3")

    first = peers.tensors_of(tmp_path / "0")
    for other in "123":
        peers.assert_same_tensors(peers.tensors_of(tmp_path / other), first)
    # Rounding to 4 bits can cost one answer.
    assert greetings_of(peers.load(tmp_path / "1"), tokenizer) >= len(UNSEEN) - 1
    assert greetings_of(tuned.float(), tokenizer) >= len(UNSEEN) - 1
