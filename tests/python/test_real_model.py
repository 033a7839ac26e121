"""The main job on SmolLM2-135M-Instruct, judged by transformers. Skipped without the hub."""

import json

import huggingface_hub
import peers
import pytest
import torch
import transformers
from product import REAL_MODEL, ROOT, SHARED, burnish, burnish_json, write_lines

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


def conversations():
    if CHATS.exists():
        return [json.loads(line)["messages"] for line in CHATS.read_text().splitlines()]
    sources = sorted((ROOT / "src").rglob("*.cpp"), key=lambda path: path.stat().st_size)
    return [[{"role": "user", "content": path.read_text()}] for path in sources]


def test_samples_of_a_few_tokens_do_no_harm(dense, prose, tmp_path):
    """Alone, they would fit the weights to the attention sinks. Random models have none."""
    data = ["--dataset", ROOT / "README.md", "--seq-len", 4, "--eval-samples", 0]
    kls = []
    for name, flags in {"without": [], "with": data}.items():
        burnish("compress", dense[0], "-o", tmp_path / name, "--scheme", "W4A16", *flags)
        kls.append(peers.scores(peers.load(tmp_path / name), prose, dense[1])["kl"])
    assert kls[1] < kls[0]


def test_the_default_beats_rounding_and_answers_in_transformers(dense, out, tmp_path):
    chats = conversations()
    seen = [{"messages": chat} for i, chat in enumerate(chats) if i % 10]
    data = ["--dataset", write_lines(tmp_path / "chat.jsonl", seen), "--seq-len", 256]
    flags = ["--scheme", "W4A16", "--samples", 8, "--eval-samples", 1]
    result = burnish_json("compress", REAL_MODEL, "-o", out, *flags, *data)
    assert (result["method"], result["group_size"]) == ("refine", 64)
    burnish("compress", dense[0], "-o", tmp_path / "rtn", "--scheme", "W4A16", "--method", "rtn")

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    unseen = [tokenizer.apply_chat_template(chat)["input_ids"][:192] for chat in chats[:60:10]]
    model = peers.load(out)
    kl = peers.scores(model, unseen, dense[1])["kl"]
    assert kl < 0.6 * peers.scores(peers.load(tmp_path / "rtn"), unseen, dense[1])["kl"]

    chat = [{"role": "user", "content": QUESTION}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    as_users_do = transformers.AutoModelForCausalLM.from_pretrained(out)
    answer = as_users_do.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False)
    assert "Paris" in tokenizer.decode(answer[0, len(ids) :])
    assert "Paris" in burnish("generate", out, "--prompt", QUESTION, "--max-tokens", 12).stdout
