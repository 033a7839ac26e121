import json
import os
import pty
import shutil
import subprocess

import peers
import pytest
import torch
from product import EXECUTABLE, burnish, burnish_json, write_ids, write_lines

TOKENIZER = peers.tiny_tokenizer()
TEXT = "Grüße, 世界! $(echo no) {{ 1 + 1 }}\n\nA second paragraph, long enough to fill some rows.\n"
CHATS = [
    [{"role": "user", "content": "Hi\u2028there"}, {"role": "assistant", "content": "Héllo"}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{ 1 + 1 }}"}],
]


def assert_scores(result, expected):
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_eval_gives_the_scores_of_transformers_logits(tiny, rows, ids, out):
    burnish("compress", tiny, "-o", out, "--scheme", "W4A16")
    flags = ["--dataset", ids, "--samples", 5, "--seq-len", 50]
    result = burnish_json("eval", out, "--reference", tiny, *flags)
    used = [row[:50] for row in rows[:5]]
    assert_scores(result, peers.scores(peers.load(out), used, peers.load(tiny)))
    assert "kl" not in burnish_json("eval", out, *flags)


def test_eval_stops_at_16384_tokens_and_says_so(tiny, tmp_path):
    file = write_ids(tmp_path / "many.jsonl", peers.random_rows([128] * 130))
    result = burnish("eval", tiny, "--dataset", file, "--json")
    assert json.loads(result.stdout)["rows"] == 128
    assert "--samples 130" in result.stderr


def test_a_long_text_is_tokenized_in_pieces_with_nothing_lost_or_added(tiny, tmp_path):
    (tmp_path / "long.txt").write_text("Sixteen bytes..\n" * 130_000 + ".")
    flags = ["--dataset", tmp_path / "long.txt", "--seq-len", 2, "--samples", 1]
    # One token a byte, and one start token: another would add a row.
    assert "1,040,001 samples" in burnish("eval", tiny, *flags).stderr


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_plain_text_is_one_document_cut_into_windows(encoding, newline, tiny, tmp_path):
    file = tmp_path / "a $(file).TXT"
    file.write_text(TEXT, encoding, newline=newline)
    tokens = TOKENIZER(TEXT)["input_ids"]
    windows = [tokens[i : i + 40] for i in range(0, len(tokens), 40)]
    result = burnish_json("eval", tiny, "--dataset", file, "--seq-len", 40)
    assert_scores(result, peers.scores(peers.load(tiny), windows))


@pytest.mark.parametrize("saved", ["clean", "untidy", "array"])
def test_messages_go_through_the_chat_template_with_one_start_token(saved, tiny, tmp_path):
    file = tmp_path / "chat.jsonl"
    objects = [{"messages": CHATS[0]}, {"text": TEXT}, {"messages": CHATS[1]}]
    if saved == "clean":
        write_lines(file, objects)
    elif saved == "array":
        file.write_text(json.dumps(objects, indent=2))
    else:
        parts = [
            {"Role": turn["role"].title(), "Content": [{"type": "text", "text": turn["content"]}]}
            for turn in CHATS[1]
        ]
        objects[2:] = [{"text": " "}, {"Messages": parts, "id": 3}]
        lines = [json.dumps(row, ensure_ascii=False) for row in objects]
        file.write_text("\n\n".join(lines), "utf-8-sig", newline="\r\n")

    expected = [TOKENIZER.apply_chat_template(chat)["input_ids"] for chat in CHATS]
    expected.append(TOKENIZER(TEXT)["input_ids"])
    assert all(row.count(peers.BOS) == 1 for row in expected)
    result = burnish("eval", tiny, "--dataset", file, "--json")
    assert_scores(json.loads(result.stdout), peers.scores(peers.load(tiny), expected))
    assert ("1 empty sample" in result.stderr) == (saved == "untidy")


def greedy(model, prompt, count):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def test_a_batch_of_chats_is_answered_as_transformers_answers_each(tiny, out):
    burnish("compress", tiny, "-o", out, "--scheme", "W8A16")
    prompts = ["Hi", "A longer one, with {{ braces }} and 'quotes'", "世界"]
    flags = [word for prompt in prompts for word in ("--prompt", prompt)]
    result = burnish_json("generate", out, *flags, "--max-tokens", 20)
    model = peers.load(out)
    for prompt, completion in zip(prompts, result["completions"], strict=True):
        chat = [{"role": "user", "content": prompt}]
        ids = TOKENIZER.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert completion["token_ids"] == greedy(model, ids, 20)
        text = TOKENIZER.decode(completion["token_ids"], skip_special_tokens=True)
        assert completion["text"] == text.rstrip("\ufffd")


def test_raw_text_stops_at_an_end_token_of_the_generation_config(tiny, out):
    tokens = greedy(peers.load(tiny), TOKENIZER("Once")["input_ids"], 20)
    end = next(i for i in range(5, 20) if tokens[i] not in tokens[:i])
    shutil.copytree(tiny, out)
    (out / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[end]]}))
    (completion,) = burnish_json("generate", out, "--prompt", "Once", "--raw")["completions"]
    assert completion["token_ids"] == tokens[: end + 1]
    assert completion["finished"]
    assert burnish("generate", out, "--prompt", "Once", "--raw").stdout.strip() == (
        completion["text"].replace("\r", "\n").strip()
    )


def test_sampling_follows_the_models_distribution(tiny):
    flags = ["--raw", "--max-tokens", 1, "--temperature", 0.5, *["--prompt", "a"] * 2000]
    completions = burnish_json("generate", tiny, *flags)["completions"]
    counts = torch.tensor([entry["token_ids"][0] for entry in completions]).bincount(minlength=260)
    logits = peers.logits_of(peers.load(tiny), TOKENIZER("a")["input_ids"])[-1]
    expected = 2000 * (logits / 0.5).softmax(-1)
    assert ((counts - expected).abs() < 5 * expected.sqrt() + 2).all()


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(tiny, ids, out):
    command = ["compress", tiny, "-o", out, "--scheme", "W4A16", "--dataset", ids, "--overwrite"]
    plain = burnish(*command)
    assert "0% checking the source\n" in plain.stderr
    assert "\x1b" not in plain.stderr
    for label in ("Size", "Bits per weight", "Perplexity", "KL divergence", "Time", "Peak memory"):
        assert f"\n{label} " in plain.stdout
    assert burnish(*command, "--quiet").stderr == ""

    reader, writer = pty.openpty()
    subprocess.run([EXECUTABLE, *command], stderr=writer, env={"TERM": "xterm"}, check=True)
    assert "\r\x1b[K[ " in os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(writer)
