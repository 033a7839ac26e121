"""Datasets as users keep them. What they become is compared with the tokenizer's own output."""

import csv
import json
import random
import re
import shutil
import sys

import datasets
import pandas as pd
import peers
import pytest
from hub import serve_repositories
from product import assert_refused, burnish, burnish_json, write_ids, write_lines
from reading import TOKENIZER, rows_in, save_csv

from burnish import InputError

TEXTS = ['Grüße, "Welt"; a,b\tc', "Two\nlines\u2028here", "=1+1", "NA", "007", " spaced "]
TEXT_IDS = [TOKENIZER(text)["input_ids"] for text in TEXTS]
CHATS = [
    [{"role": "user", "content": text}, {"role": "assistant", "content": "It's so."}]
    for text in TEXTS
]
CHAT_IDS = [TOKENIZER.apply_chat_template(chat)["input_ids"] for chat in CHATS]
NUMBERED = [{"text": str(i)} for i in range(200)]


def numbers_in(rows):
    return [int(TOKENIZER.decode(row[1:])) for row in rows]


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [("text", TEXTS, TEXT_IDS), ("messages", CHATS, CHAT_IDS), ("input_ids", TEXT_IDS, TEXT_IDS)],
)
def test_the_same_rows_give_the_same_tokens_however_they_are_saved(
    column, values, expected, read, tmp_path
):
    frame = pd.DataFrame({"id": range(len(values)), column: values})
    table = datasets.Dataset.from_pandas(frame)
    savers = {
        "a.jsonl": table.to_json,
        "b.csv": table.to_csv,
        "c.parquet": table.to_parquet,
        "d": table.save_to_disk,
        "e": datasets.DatasetDict(train=table, test=table.take(1)).save_to_disk,
        "f.csv": frame.to_csv,
        "g.tsv": lambda path: frame.to_csv(path, sep="\t", index=False),
        "h.json": lambda path: frame.to_json(path, orient="records", indent=2),
        "j.json": lambda path: frame.to_json(path, orient="table", indent=2),
        "i.PARQUET": lambda path: frame.to_parquet(path, row_group_size=2),
    }
    for name, save in savers.items():
        save(str(tmp_path / name))
        assert read(tmp_path / name) == expected, name
    cells = [
        [value if column == "text" else json.dumps(value), i] for i, value in enumerate(values)
    ]
    untidy = [[f" {column.upper()}", "No."], *cells[:2], [], ["", ""], *cells[2:]]
    for options in (
        {
            "delimiter": ";",
            "encoding": "utf-8-sig",
            "title": [["sep=", ""], ["Rows, from May"], []],
        },
        {"delimiter": "|", "lineterminator": "\r", "quoting": csv.QUOTE_ALL},
    ):
        assert read(save_csv(tmp_path / "untidy.csv", untidy, **options)) == expected
    assert (
        read(save_csv(tmp_path / "one.csv", [[column], *(row[:1] for row in cells)], delimiter=";"))
        == expected
    )


@pytest.mark.parametrize(
    ("contents", "texts"),
    [
        ('id, text\n1, one\n2, "two, too"\n', ["one", "two, too"]),
        ("id,text\n1, one\n", [" one"]),
        ("```csv\ntext\none\ntwo\n```\n", ["one", "two"]),
        ("text\none\n```\n", ["one", "```"]),
    ],
)
def test_the_header_shows_what_in_a_typed_csv_file_is_not_text(contents, texts, read, tmp_path):
    (tmp_path / "a.csv").write_text(contents)
    assert read(tmp_path / "a.csv") == [TOKENIZER(text)["input_ids"] for text in texts]


@pytest.mark.parametrize("separator", ",;\t")
def test_no_line_within_a_cell_is_taken_for_the_header(separator, read, tmp_path):
    cell = f"Many things.\nI take images, text, audio; text; more\ttext\nid{separator}text"
    file = save_csv(tmp_path / "a.csv", [["Ask", "Reply"], ["What?", cell]], delimiter=separator)
    with pytest.raises(InputError, match="line 2 has `ask`, `reply`"):
        read(file)
    file = save_csv(tmp_path / "b.csv", [["text"], ["One."]], title=[[cell]], delimiter=separator)
    assert read(file) == [TOKENIZER("One.")["input_ids"]]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "header", ["Question,Answer", "User,Assistant", "input,output", "query,completion"]
)
def test_a_sheet_of_questions_and_answers_is_chats(header, separator, read, tmp_path):
    rows = [["Count.", "One, two, three; four; five"], ["Text", "Answer"]]
    file = save_csv(tmp_path / "a.csv", [header.split(","), *rows], delimiter=separator)
    chats = [{"messages": exchange(*row)} for row in rows]
    assert read(file) == read(write_lines(tmp_path / "a.jsonl", chats))


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"instruction": "A", "question": "B", "answer": "C"}, exchange("A\n\nB", "C")),
        ({"user": "alice", "input": "B", "output": "C"}, exchange("B", "C")),
        (
            {"system_prompt": "A", "question": "B", "response": "C"},
            [{"role": "system", "content": "A"}, *exchange("B", "C")],
        ),
    ],
)
def test_all_of_a_question_is_asked_and_nothing_else(row, messages, read, tmp_path):
    expected = read(write_lines(tmp_path / "a.jsonl", [{"messages": messages}]))
    assert read(write_lines(tmp_path / "b.jsonl", [row])) == expected


@pytest.mark.parametrize(
    "row", [{"user": "alice", "message": "B", "response": "C"}, {"title": "A", "answer": ""}]
)
def test_an_answer_to_no_question_is_refused(row, read, tmp_path):
    with pytest.raises(InputError, match="--text-column"):
        read(write_lines(tmp_path / "a.jsonl", [row]))


def test_a_title_may_open_a_quote(read, tmp_path):
    (tmp_path / "a.csv").write_text('"Export of 2024\nid,text\n1,"One, two."\n')
    assert read(tmp_path / "a.csv") == [TOKENIZER("One, two.")["input_ids"]]


def test_random_text_survives_csv_and_json_lines(read, tmp_path):
    generator = random.Random(0)
    for _ in range(20):
        texts = [
            "x" + "".join(generator.choices("a\",;\t|\n\\é世[{' ", k=generator.randrange(12)))
            for _ in range(5)
        ]
        expected = [TOKENIZER(text)["input_ids"] for text in texts]
        rows = [["n", "text"], *enumerate(texts)]
        assert (
            read(save_csv(tmp_path / "a.csv", rows, delimiter=generator.choice(",;\t|")))
            == expected
        )
        assert (
            read(write_lines(tmp_path / "a.jsonl", [{"text": text} for text in texts])) == expected
        )


def test_damaged_files_are_read_or_refused(read, tmp_path):
    generator = random.Random(0)
    table = datasets.Dataset.from_dict({"messages": CHATS[:2]})
    for name, save in {
        "a.jsonl": table.to_json,
        "a.csv": table.to_csv,
        "a.parquet": table.to_parquet,
    }.items():
        save(tmp_path / name)
        sound = (tmp_path / name).read_bytes()
        for _ in range(60):
            damaged = bytearray(sound)
            damaged[generator.randrange(len(sound))] = generator.choice(b"\0\n\"',:[]{}7\xff")
            (tmp_path / name).write_bytes(damaged)
            try:
                assert all(
                    0 <= token < peers.VOCABULARY for row in read(tmp_path / name) for token in row
                )
            except InputError as error:
                assert name in str(error)


def test_layouts_go_through_the_chat_template_with_one_start_token(read, tmp_path):
    question, answer = (turn["content"] for turn in CHATS[0])
    rows = [
        {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]},
        {"instruction": question, "input": "", "output": answer},
        {"prompt": CHATS[0][:1], "completion": CHATS[0][1:]},
        {"text": TOKENIZER.apply_chat_template(CHATS[0], tokenize=False), "messages": CHATS[1]},
        {"instruction": "Add.", "input": "1 2", "output": 3},
    ]
    added = [{"role": "user", "content": "Add.\n\n1 2"}, {"role": "assistant", "content": "3"}]
    assert read(write_lines(tmp_path / "a.jsonl", rows)) == [
        *[CHAT_IDS[0]] * 4,
        TOKENIZER.apply_chat_template(added)["input_ids"],
    ]


def test_earlier_turns_and_tools_reach_the_template(read, monkeypatch, tmp_path):
    template = "{{ (tools or []) | tojson }}" + TOKENIZER.chat_template
    monkeypatch.setattr(TOKENIZER, "chat_template", template)
    (a, b), (c, d) = ([turn["content"] for turn in chat] for chat in CHATS[:2])
    system = [{"role": "system", "content": "Be brief."}]
    tools = [{"type": "function", "function": {"name": "add"}}]
    rows = [
        {"instruction": c, "output": d, "system": "Be brief.", "history": [[a, b]]},
        {"texts": [{"user": a, "assistant": b}, {"user": c, "assistant": d}]},
        {"messages": CHATS[0], "tools": json.dumps(tools)},
    ]
    assert read(write_lines(tmp_path / "a.jsonl", rows)) == [
        TOKENIZER.apply_chat_template(system + CHATS[0] + CHATS[1])["input_ids"],
        TOKENIZER.apply_chat_template(CHATS[0] + CHATS[1])["input_ids"],
        TOKENIZER.apply_chat_template(CHATS[0], tools=tools)["input_ids"],
    ]


def test_an_unknown_layout_lists_its_columns_and_one_can_be_named(read, tmp_path):
    rows = [{"Body": text, "dialog": chat} for text, chat in zip(TEXTS, CHATS, strict=True)]
    file = write_lines(tmp_path / "a.jsonl", rows)
    with pytest.raises(InputError, match=r"line 1 has `body`, `dialog`.*--text-column"):
        read(file)
    assert read(file, text_column="BODY") == TEXT_IDS
    assert read(file, text_column="dialog") == CHAT_IDS
    with pytest.raises(InputError, match="no `bod` for --text-column, but `body`"):
        read(file, text_column="bod")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b'id,text\n1,a\n2,"b\n3,c\n', "line 4 is not valid CSV"),
        (b"id,text\n1,a\n\n2,b,c\n", "line 4 has 3 cells"),
        ("text\né".encode("cp1252"), "not UTF-8"),
        (b"text,Text\na,b", "two columns"),
        (b"id,kind,body\n1,text,Hello\n2,image,World\n", "line 2 has `id`, `kind`, `body`"),
    ],
)
def test_a_broken_csv_file_is_named_with_its_line(contents, message, read, tmp_path):
    (tmp_path / "a.csv").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "split",
    [
        "train[:7]",
        "train[:5%]",
        "train[-3:]",
        "test[10%:15%]+train[190:]",
        "train[-2%:]",
        "test",
        "train[ 3 : -190 ]",
    ],
)
def test_slices_take_the_rows_that_datasets_takes(split, read, tmp_path):
    (folder := tmp_path / "data").mkdir()
    write_lines(folder / "train-00000-of-00002.jsonl", NUMBERED[:120])
    write_lines(folder / "train-00001-of-00002.jsonl", NUMBERED[120:])
    write_lines(folder / "test.jsonl", NUMBERED[:77:-1])
    expected = datasets.load_dataset(
        str(folder), split=split.replace(" ", ""), cache_dir=tmp_path / "cache"
    )
    assert numbers_in(read(folder, split=split)) == [int(text) for text in expected["text"]]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("valid", "no split `valid`, but `train`"),
        ("train[5]", "expected a name"),
        ("train+", "expected a name"),
        ("[300:]", "none of the 200 samples"),
    ],
)
def test_a_bad_split(split, message, read, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write_lines(tmp_path / "a.jsonl", NUMBERED), split=split)


@pytest.mark.parametrize("options", [{"split": "train[:3]"}, {"streaming": True}])
def test_a_file_is_not_read_far_past_the_last_row_that_is_wanted(options, read, tmp_path):
    file = save_csv(tmp_path / "retrieval.csv", [["text"], *([i] for i in range(20_000))])
    file.write_bytes(file.read_bytes() + b"\xff")
    assert numbers_in(read(file, most=3, **options)) == [0, 1, 2]
    with pytest.raises(InputError, match="not UTF-8"):
        read(file)


def test_only_the_rows_that_are_needed_are_parsed_and_stages_are_shown(tiny, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"Messages": chat, "id": 1} for chat in CHATS])
    file.write_text(file.read_text() + "{broken\n")
    log = burnish("eval", tiny, "--dataset", file, "--samples", 2, "--verbose").stderr
    stages = dict(re.findall(r"After ([a-z ]+): (.*)", log))
    assert list(stages) == [
        "load",
        "preprocess",
        "rename",
        "filter",
        "tokenize",
        "postprocess",
        "sample and batch",
    ]
    assert (stages["load"], stages["filter"]) == ("Messages, id.", "messages.")


def test_a_saved_token_set_gives_the_bytes_that_its_dataset_gives(tiny, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"text": f"{i**20}"} for i in range(200)])
    command = ["tokenize", tiny, "--dataset", file, "-o"]
    assert burnish_json(*command, tmp_path / "a.safetensors")["rows"] == 200
    write_ids(tmp_path / "ids.jsonl", rows_in(tmp_path / "a.safetensors"))
    outputs = set()
    for name in ("a.jsonl", "a.safetensors", "ids.jsonl"):
        flags = ["--scheme", "W4A16", "--dataset", tmp_path / name, "--samples", 30, "--overwrite"]
        burnish("compress", tiny, "-o", tmp_path / "out", *flags)
        outputs.add((tmp_path / "out" / "model.safetensors").read_bytes())
    assert len(outputs) == 1
    other = shutil.copytree(tiny, tmp_path / "other")
    edited = peers.tiny_tokenizer()
    edited.add_tokens(["<new>"])
    edited.save_pretrained(other)
    for model in (tiny, other):
        log = burnish("eval", model, "--dataset", tmp_path / "a.safetensors", "--samples", 1).stderr
        assert ("a different tokenizer" in log) == (model == other)
    assert_refused(*command, tmp_path / "a.safetensors", naming=["--overwrite"])
    assert_refused(*command, tiny / "model.safetensors", "--overwrite", naming=["not a token set"])


def test_concatenated_rows_lose_no_token(tiny, rows, ids):
    result = burnish_json(
        "eval", tiny, "--dataset", ids, "--concatenate", "--seq-len", 128, "--samples", 99
    )
    tokens = [token for row in rows for token in row]
    expected = peers.scores(
        peers.load(tiny), [tokens[i : i + 128] for i in range(0, len(tokens), 128)]
    )
    assert {key: result[key] for key in expected} == pytest.approx(expected, 1e-4)


def test_training_predicts_only_what_follows_the_prompt(tiny, out, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"prompt": "A question? ", "completion": "Yes."}])
    flags = ["--dataset", file, "--config", "{sparsity: null, batch_size: 1}", "--steps", 1]
    ids = peers.torch.tensor([TOKENIZER("A question? Yes.")["input_ids"]])
    labels = ids.clone()
    labels[0, :-4] = -100
    expected = peers.load(tiny)(ids, labels=labels).loss.item()
    assert burnish_json("train", tiny, "-o", out, *flags)["losses"] == pytest.approx(
        [expected], 1e-4
    )


def test_large_text_is_read_in_pieces_that_make_it_up(read, monkeypatch, tmp_path):
    from burnish._companion.files import TextTable

    monkeypatch.setattr(TextTable, "WHOLE_BYTES", 0)
    monkeypatch.setattr(TextTable, "PIECE_BYTES", 16)
    text = "Short.\n" * 9 + "世界" * 40 + "\nThe end"
    (tmp_path / "a.txt").write_text(text, newline="\r\n")
    pieces = read(tmp_path / "a.txt")
    assert len(pieces) > 10
    assert "".join(TOKENIZER.decode(row[1:]) for row in pieces).split() == text.split()


def test_hub_datasets_by_id_and_by_registered_name(tiny, tmp_path):
    def parquet(rows):
        datasets.Dataset.from_list(rows).to_parquet(tmp_path / "part.parquet")
        return (tmp_path / "part.parquet").read_bytes()

    repositories = {
        "some/numbers": {
            f"data/train-0000{i}-of-00002.parquet": parquet(NUMBERED[100 * i : 100 * i + 100])
            for i in (0, 1)
        },
        "HuggingFaceH4/ultrachat_200k": {
            f"data/{split}-00000-of-00001.parquet": parquet(
                [{"prompt": "", "messages": chat} for chat in chats]
            )
            for split, chats in (("train_sft", CHATS), ("train_gen", CHATS[:1]))
        },
    }
    with serve_repositories(repositories) as (url, fetched):
        environment = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home")}
        command = ["tokenize", tiny, "-o", tmp_path / "set.safetensors", "--overwrite", "--dataset"]

        def take(*flags):
            burnish(*command, *flags, env=environment)
            return rows_in(tmp_path / "set.safetensors")

        assert numbers_in(take("some/numbers", "--split", "train[5:9]")) == [5, 6, 7, 8]
        assert numbers_in(take("some/numbers", "--streaming", "--samples", 3)) == [0, 1, 2]
        assert not any("00001-of" in path for path in fetched)
        assert numbers_in(take("some/numbers", "--split", "train[-1%:]")) == [198, 199]
        assert take("UltraChat-200k") == CHAT_IDS
        assert_refused(
            *command, "no/such", naming=['no file or folder "no/such"', "hub id"], env=environment
        )


def test_dvc_fetches_from_the_repository_that_is_named(read, monkeypatch, tmp_path):
    (repository := tmp_path / "repository" / "data").mkdir(parents=True)
    write_lines(repository / "rows.jsonl", NUMBERED[:3])
    monkeypatch.setitem(sys.modules, "dvc.api", None)
    with pytest.raises(RuntimeError, match=r"burnish\[dvc\]"):
        read("dvc://data/rows.jsonl")

    # DVC's file system is fsspec's, over a repository.
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.implementations.local import LocalFileSystem

    stand_in = type(sys)("dvc.api")
    stand_in.DVCFileSystem = lambda url: DirFileSystem(url, LocalFileSystem())
    monkeypatch.setitem(sys.modules, "dvc.api", stand_in)
    for name in ("dvc://data/rows.jsonl", "dvc://data"):
        assert numbers_in(read(name, dvc_repository=str(repository.parent))) == [0, 1, 2]
    with pytest.raises(InputError, match="could not fetch dvc://gone"):
        read("dvc://gone", dvc_repository=str(repository.parent))
