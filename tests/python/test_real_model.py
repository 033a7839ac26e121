"""The main job on SmolLM2-135M-Instruct, judged by transformers. Skipped without the hub."""

import huggingface_hub
import peers
import pytest
import torch
import transformers
from product import REAL_MODEL, ROOT, SHARED, burnish, burnish_json

CHATS = SHARED / "data" / "chat" / "oasst1-messages.jsonl"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def dense():
    try:
        folder = huggingface_hub.snapshot_download(
            REAL_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
        return folder, peers.load(folder)
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{REAL_MODEL} cannot be had: {error}")


@pytest.fixture(scope="module")
def prose(dense):
    ids = transformers.AutoTokenizer.from_pretrained(dense[0])((ROOT / "LICENSE").read_text())
    return [ids["input_ids"][:100], ids["input_ids"][100:140]]


def test_logits_equal_transformers(dense, prose, tmp_path):
    peers.assert_same_logits(dense[0], prose, tmp_path, dense[1])


def test_gptq_beats_rounding_and_answers_in_transformers(dense, prose, out, tmp_path):
    data = ["--dataset", CHATS if CHATS.exists() else "self", "--seq-len", 192, "--eval-samples", 2]
    flags = ["--scheme", "W4A16", "--method", "gptq", "--samples", 24]
    result = burnish_json("compress", REAL_MODEL, "-o", out, *flags, *data)
    assert result["group_size"] == 64
    burnish("compress", dense[0], "-o", tmp_path / "rtn", "--scheme", "W4A16")

    model = peers.load(out)
    kl = peers.scores(model, prose, dense[1])["kl"]
    assert kl < 0.8 * peers.scores(peers.load(tmp_path / "rtn"), prose, dense[1])["kl"]

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    chat = [{"role": "user", "content": QUESTION}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = model.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)
    assert "Paris" in tokenizer.decode(answer[0, len(ids) :])
    assert "Paris" in burnish("generate", out, "--prompt", QUESTION, "--max-tokens", 12).stdout
