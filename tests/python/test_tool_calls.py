"""Tool calls and reasoning, as OpenAI's API and Arrow store them, reach any template whole."""

import json
import random

import datasets
import pandas as pd
import pyarrow as pa
import pytest
from product import write_lines
from pyarrow import parquet
from reading import TOKENIZER
from safetensors.numpy import load_file

from burnish import InputError

# The ways in which real templates print a call's arguments.
WALKS = "{% for k, v in a | items %}{{ k }}={{ v | tojson }};{% endfor %}"
WALKS_IF_MAPPING = "{% if a is mapping %}" + WALKS + "{% endif %}"
WALKS_OR_PRINTS = "{% if a is mapping %}" + WALKS + "{% else %}{{ a }}{% endif %}"
ENCODES = "{{ a | tojson }}"
JOINS = "{{ '' + a }}"
PRINTS = "{{ a }}"
TAKES_BOTH = "{{ a if a is string else a | tojson }}"
ARGUMENTS = {"city": "Köln", "days": [1, 2]}
USER = {"role": "user", "content": "Hi"}


@pytest.fixture
def use(monkeypatch):
    def template(arguments=ENCODES, content="{{ m.content }}"):
        text = (
            "{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]"
            + content
            + "{% for "
            "c in m.tool_calls %}{% set a = c.function.arguments %}<" + arguments + ">{% endfor %}"
            "{% endfor %}"
        )
        monkeypatch.setattr(TOKENIZER, "chat_template", text)

    return template


@pytest.fixture
def shown(read, tmp_path):
    return lambda **row: TOKENIZER.decode(read(write_lines(tmp_path / "a.jsonl", [row]))[0])


def calling(arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@pytest.mark.parametrize(
    "form",
    [
        WALKS,
        WALKS_IF_MAPPING,
        WALKS_OR_PRINTS,
        ENCODES,
        JOINS,
        PRINTS,
        TAKES_BOTH,
    ],
)
def test_arguments_as_text_or_as_a_mapping_are_encoded_once(form, use, shown, read):
    use(form)
    text = '{"city": "Köln", "days": [1, 2]}'
    expected = 'city="Köln";days=[1, 2];' if WALKS in form else text
    older = {"role": "assistant", "function_call": {"name": "f", "arguments": text}}
    stored = calling(text) | {"tool_calls": json.dumps(calling(text)["tool_calls"])}
    for message in (calling(ARGUMENTS), calling(text), older, stored):
        assert shown(messages=[USER, message]) == f"[user]Hi[assistant]<{expected}>"
        assert not read.warnings


def test_arguments_stay_as_written_where_the_template_takes_text(use, shown):
    use(TAKES_BOTH)
    assert shown(messages=[calling('{"a":1')]) == '[assistant]<{"a":1>'
    use(WALKS)
    assert shown(messages=[calling("")]) == "[assistant]<>"
    with pytest.raises(InputError, match=r"line 1: .*needs a JSON object"):
        shown(messages=[calling('{"a":1')])


@pytest.mark.parametrize("content", ["{{ m.content }}", "{{ m.content | tojson }}"])
@pytest.mark.parametrize("result", [{"degrees": 21}, [{"text": "a", "score": 1}], [1, 2], True])
def test_a_tools_result_is_encoded_once(content, result, use, shown):
    use(content=content)
    assert shown(messages=[{"role": "tool", "content": result}]) == f"[tool]{json.dumps(result)}"


@pytest.mark.parametrize(
    "content",
    [
        "({{ m.reasoning_content }}){{ m.content }}",
        "({{ m.thinking }}){{ m.content }}",
        "({{ m.content[0].thinking }}){{ m.content[1].text }}",
    ],
)
def test_reasoning_goes_where_the_template_reads_it(content, use, shown):
    use(content=content)
    answer = {"type": "text", "text": "Yes"}
    for message, expected in (
        ({"content": "Yes", "reasoning_content": "Hm"}, "(Hm)Yes"),
        ({"content": "Yes", "reasoning": "Hm"}, "(Hm)Yes"),
        ({"content": [{"type": "thinking", "thinking": "Hm"}, answer]}, "(Hm)Yes"),
        ({"content": [{"type": "thinking", "thinking": [answer]}]}, "(Yes)"),
        ({"content": None, "thinking": "Hm"}, "(Hm)"),
    ):
        assert shown(messages=[{"role": "assistant"} | message]) == f"[assistant]{expected}"


def test_what_a_template_leaves_out_is_reported_without_its_text(read, shown, monkeypatch):
    template = "{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}"
    monkeypatch.setattr(TOKENIZER, "chat_template", template)
    turns = [USER, calling("{}") | {"reasoning": "secret"}, {"role": "tool", "content": "secret"}]
    assert shown(messages=turns, tools=[{"name": "secret"}]) == "Hi"
    assert [warning.rpartition("' ")[2] for warning in read.warnings] == [
        "tool calls.",
        "tool results.",
        "reasoning.",
        "`tools`.",
    ]
    assert "secret" not in read.said


def test_tools_as_json_text_and_a_prompt_of_messages(use, shown):
    use()
    tools = [{"name": "f", "parameters": {"default": None}}]
    expected = json.dumps(tools) + "[system]S[user]Hi[assistant]Yes"
    answer = [{"role": "assistant", "content": "Yes"}]
    for stored in (tools, json.dumps(tools), [json.dumps(tools[0])], json.dumps(tools[0])):
        assert shown(input=[USER], output="Yes", system_prompt="S", tools=stored) == expected
        assert shown(prompt=[USER], completion=answer, system="S", tools=stored) == expected


def random_row(generator):
    def value(depth):
        keys = sorted(generator.sample("abcd", generator.randrange(1, 4)))
        return {key: [value(depth - 1)] if depth and key < "c" else key for key in keys}

    tool = {"type": "function", "function": {"name": "f", "parameters": value(2)}}
    turns = [USER, calling(value(2)) | {"content": ""}, {"role": "tool", "content": "Done"}]
    return {"tools": [tool], "messages": turns}


def test_the_nulls_that_arrow_pads_objects_with_are_dropped_at_every_depth(
    read, monkeypatch, tmp_path
):
    # Arrow keeps one order of keys for a whole column.
    template = "{{ [tools, messages] | tojson(sort_keys=True) }}"
    monkeypatch.setattr(TOKENIZER, "chat_template", template)
    generator = random.Random(0)
    rows = [random_row(generator) for _ in range(20)]
    expected = [
        TOKENIZER.apply_chat_template(row["messages"], tools=row["tools"])["input_ids"]
        for row in rows
    ]
    table = pa.Table.from_pylist(rows)
    parquet.write_table(table, tmp_path / "a.parquet")
    datasets.Dataset(table).save_to_disk(tmp_path / "saved")
    write_lines(tmp_path / "exported.jsonl", table.to_pylist())
    datasets.Dataset(table).to_csv(tmp_path / "a.csv")
    for name in ("a.parquet", "saved", "exported.jsonl", "a.csv"):
        assert read(tmp_path / name) == expected, name
    assert read(datasets.Dataset(table).to_iterable_dataset()) == expected
    assert read(pd.read_parquet(tmp_path / "a.parquet")) == expected


def test_a_null_that_the_author_wrote_is_kept(use, read, tmp_path):
    use()
    rows = [{"messages": [USER, calling({"unit": None})]}]
    table = datasets.load_dataset(
        "json", data_files=str(write_lines(tmp_path / "a.jsonl", rows)), cache_dir=tmp_path / "c"
    )["train"]
    sources = [tmp_path / "a.jsonl"]
    if "Json" in str(table.features):  # Newer releases of `datasets` store such rows as JSON text.
        table.to_parquet(tmp_path / "a.parquet")
        sources += [table, tmp_path / "a.parquet"]
    for source in sources:
        assert TOKENIZER.decode(read(source)[0]) == '[user]Hi[assistant]<{"unit": null}>'


def test_older_functions_are_tools(use, shown):
    use()
    turns = [USER, {"role": "function", "content": "21"}]
    tools = [{"type": "function", "function": {"name": "f"}}]
    expected = json.dumps(tools) + "[user]Hi[tool]21"
    assert shown(messages=turns, functions=[{"name": "f"}]) == expected


def test_a_message_of_weight_zero_has_no_labels(use, read, tmp_path):
    use()
    answers = [{"role": "assistant", "content": t, "weight": w} for w, t in enumerate(["No", "Ok"])]
    (ids,) = read(write_lines(tmp_path / "a.jsonl", [{"messages": [USER, *answers]}]))
    labelled = load_file(tmp_path / "set.safetensors")["labelled"]
    kept = [token for token, has_label in zip(ids, labelled, strict=True) if has_label]
    assert TOKENIZER.decode(kept) == "[user]Hi[assistant][assistant]Ok"
