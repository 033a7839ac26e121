"""`oneshot`, against the command line and against llm-compressor's own, and the example scripts."""

import pickle
import runpy
import signal
import subprocess
import sys
from functools import partial

import datasets
import pandas as pd
import peers
import pytest
import torch
import transformers
import vision
from families import tiny_of
from peers import assert_same_tensors, recipe_text, tensors_of
from product import EXECUTABLE, ROOT, write_lines
from product import burnish as command_line

import burnish
from burnish import (
    GPTQModifier,
    QuantizationArgs,
    QuantizationModifier,
    QuantizationScheme,
    oneshot,
)

GPTQ = {"scheme": "W4A16", "ignore": ["lm_head"]}
TEXTS = [f"Row {i**15}." for i in range(24)]


def test_a_script_moves_over_by_its_imports(tiny, tmp_path):
    import compressed_tensors.quantization as theirs
    import llmcompressor
    from llmcompressor.modifiers import quantization

    def script(oneshot, modifiers, arguments, folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.bfloat16)
        weights = arguments.QuantizationArgs(
            num_bits=4,
            type=arguments.QuantizationType.INT,
            strategy=arguments.QuantizationStrategy.GROUP,
            group_size=32,
        )
        groups = {"a": arguments.QuantizationScheme(targets=["Linear"], weights=weights)}
        oneshot(
            model=model,
            recipe=modifiers.QuantizationModifier(config_groups=groups, ignore=["lm_head"]),
        )
        model.save_pretrained(folder, save_compressed=True)
        return tensors_of(folder)

    expected = script(llmcompressor.oneshot, quantization, theirs, tmp_path / "theirs")
    assert_same_tensors(script(oneshot, burnish, burnish, tmp_path / "ours"), expected)
    assert_same_tensors(script(oneshot, quantization, theirs, tmp_path / "mixed"), expected)


def test_every_form_of_recipe_and_data_gives_the_command_lines_bytes(tiny, out, tmp_path):
    rows = [{"text": text} for text in TEXTS]
    file = write_lines(tmp_path / "rows.jsonl", rows)
    (recipe := tmp_path / "recipe.yaml").write_text(recipe_text(GPTQModifier=GPTQ))
    command_line(
        "compress", tiny, "-o", out, "--recipe", recipe, "--dataset", file, "--samples", 24
    )
    tokenizer = peers.tiny_tokenizer()
    table = datasets.Dataset.from_list(rows)
    padded = (
        tokenizer(TEXTS, padding=True)
        if tokenizer.add_special_tokens({"pad_token": "</s>"}) == 0
        else None
    )
    batches = torch.utils.data.DataLoader(
        datasets.Dataset.from_dict(padded).with_format("torch"), batch_size=5
    )
    loader = partial(torch.utils.data.DataLoader, batch_size=5)
    halves = [write_lines(tmp_path / f"{i}.jsonl", rows[i : i + 12]) for i in (0, 12)]

    def in_place(row):
        row["text"] = row["body"]
        return row

    forms = [
        {"dataset": table["text"], "text_column": None, "device": torch.device("cpu")},
        {"dataset": pd.Series(TEXTS, index=range(24, 0, -1))},
        {"dataset": loader(table)},
        {"dataset": loader(TEXTS)},
        {"dataset": halves},
        {
            "dataset": [{"body": text + "!"} for text in TEXTS],
            "text_column": "body",
            "preprocessing_func": lambda row: {"text": row["body"][:-1]},
        },
        {
            "dataset": [{"body": text, "input_ids": [1, 2]} for text in TEXTS],
            "preprocessing_func": in_place,
        },
        {"dataset": file, "recipe": recipe},
        {"dataset": "json", "dataset_path": file, "recipe": recipe.read_text()},
        {"dataset": datasets.DatasetDict(a=table, b=table.take(1)), "splits": {"calibration": "a"}},
        {
            "dataset": table.rename_column("text", "body"),
            "text_column": "body",
            "tokenizer": tokenizer,
        },
        {"dataset": table.to_iterable_dataset(), "data_collator": "padding", "batch_size": 4},
        {"dataset": TEXTS, "shuffle_calibration_samples": False},
        {"dataset": (tokenizer(text)["input_ids"] for text in TEXTS)},
        {"dataset": batches, "recipe": [GPTQModifier(**GPTQ)]},
        {
            "dataset": [{"text": i} for i in range(24)],
            "preprocessing_func": lambda row: {"text": TEXTS[row["text"]]},
        },
        {
            "dataset": table.map(lambda row: tokenizer(row["text"] + "!")),
            "data_collator": lambda rows: {"input_ids": torch.tensor([rows[0]["input_ids"][:-1]])},
        },
    ]
    for i, form in enumerate(forms):
        result = oneshot(
            tiny, **{"recipe": GPTQModifier(**GPTQ), "num_calibration_samples": 24} | form
        )
        assert (result.folder / "model.safetensors").read_bytes() == (
            out / "model.safetensors"
        ).read_bytes(), i


def test_a_function_that_rewrites_a_question_keeps_its_answer(tiny):
    def written(questions, **more):
        rows = [{"instruction": question, "response": "Yes."} for question in questions]
        result = oneshot(tiny, recipe=GPTQModifier(**GPTQ), dataset=rows, **more)
        return (result.folder / "model.safetensors").read_bytes()

    def shout(row):
        return {"instruction": row["instruction"].upper()}

    assert written(TEXTS, preprocessing_func=shout) == written(map(str.upper, TEXTS))


@pytest.mark.parametrize(
    ("family", "settings", "recipe"),
    [
        ("llama", {}, [burnish.SmoothQuantModifier(), GPTQModifier(**GPTQ)]),
        ("llama", {"tie_word_embeddings": True}, QuantizationModifier(scheme="W8A16")),
        ("qwen3_moe", {}, burnish.REAPPruningModifier(sparsity=0.5)),
    ],
    ids=["same shapes", "untied", "fewer experts"],
)
def test_a_loaded_model_becomes_what_it_then_saves(family, settings, recipe, rows, out, tmp_path):
    model = tiny_of(family, **settings)
    before = peers.logits_of(model, rows[0])
    assert oneshot(model, recipe=recipe, dataset=rows, num_calibration_samples=20) is model
    assert not torch.allclose(peers.logits_of(model, rows[0]), before, atol=1e-3)
    model.save_pretrained(out)
    peers.assert_same_logits(out, rows[:1], tmp_path, model)
    assert model.generate(torch.tensor(rows[1:2]), max_new_tokens=2, min_new_tokens=2).shape == (
        1,
        19,
    )
    assert model.burnish.kl > 0
    model.save_pretrained(tmp_path / "dense", save_compressed=False)
    peers.assert_same_logits(tmp_path / "dense", rows[:1], tmp_path, model)


def test_a_model_that_cannot_take_the_result_is_left_with_a_warning(out, capsys):
    model = peers.tiny_model()
    weights = {name: x.clone() for name, x in model.state_dict().items()}
    oneshot(
        model, recipe=[burnish.QuIPModifier(), QuantizationModifier(**GPTQ)], quiet=True
    ).save_pretrained(out)
    assert "keeps its old weights" in capsys.readouterr().err
    assert_same_tensors(model.state_dict(), weights)
    assert any(name.endswith("weight_packed") for name in tensors_of(out))


def test_a_loaded_model_never_saves_another_runs_result(tiny, out, tmp_path):
    model = oneshot(peers.tiny_model(), recipe=QuantizationModifier(**GPTQ), output_dir=out)
    with pytest.raises(burnish.InputError, match="quantized the loaded model already"):
        oneshot(model, recipe=QuantizationModifier(scheme="W8A16", targets=["lm_head"]))
    pickle.loads(pickle.dumps(model)).save_pretrained(tmp_path / "copy")
    assert_same_tensors(tensors_of(tmp_path / "copy"), tensors_of(out))
    oneshot(tiny, recipe=QuantizationModifier(scheme="W8A16", ignore=["lm_head"]), output_dir=out)
    with pytest.raises(burnish.InputError, match="no longer holds"):
        model.save_pretrained(tmp_path / "other")


PAIRS = {"mask_structure": "2:4", "ignore": ["lm_head"]}


@pytest.mark.parametrize(
    "modifiers",
    [
        {"SearchModifier": GPTQ},
        {"RefineModifier": GPTQ},
        {"DistillModifier": GPTQ},
        {"AutoRoundModifier": GPTQ | {"iters": 2}},
        {"AWQModifier": {"n_grid": 4}, "QuantizationModifier": GPTQ},
        {"SpinQuantModifier": {"rotations": ["R1"]}, "QuantizationModifier": GPTQ},
        {"WandaPruningModifier": PAIRS},
        {"RefinePruningModifier": PAIRS},
        {"SparseGPTModifier": PAIRS, "SparseStorageModifier": {"format": "sparse-24-bitmask"}},
        {"ConstantPruningModifier": {}, "OutputDistillationModifier": {"targets": ["lm_head"]}},
    ],
    ids="+".join,
)
def test_an_object_does_what_its_text_does(modifiers, tiny, ids, out, tmp_path):
    steps = {"steps": 2} if "ConstantPruningModifier" in modifiers else {}
    flags = ["--dataset", ids, "--samples", 4, *(f"--{k}={v}" for k, v in steps.items())]
    command_line("compress", tiny, "-o", out, "--recipe", recipe_text(**modifiers), *flags)
    recipe = [getattr(burnish, name)(**fields) for name, fields in modifiers.items()]
    result = oneshot(tiny, recipe=recipe, dataset=ids, num_calibration_samples=4, **steps)
    assert_same_tensors(tensors_of(result.folder), tensors_of(out))


def test_a_pruned_loaded_model_can_go_on_to_be_quantized(rows, out):
    model = oneshot(
        peers.tiny_model(), recipe=burnish.MagnitudePruningModifier(mask_structure="2:4")
    )
    oneshot(model, recipe=GPTQModifier(**GPTQ), dataset=rows).save_pretrained(out)
    assert peers.is_two_of_four(peers.load(out).model.layers[0].mlp.up_proj.weight)


def test_the_tokenizer_that_is_given_is_saved_only_if_it_was_edited(tiny, out):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    tokenizer("A call leaves its settings behind.", truncation=True, max_length=3)
    given = {"recipe": QuantizationModifier(**GPTQ), "tokenizer": tokenizer, "output_dir": out}
    oneshot(tiny, **given)
    assert (out / "tokenizer.json").read_bytes() == (tiny / "tokenizer.json").read_bytes()
    tokenizer.add_tokens(["<new>"])
    tokenizer.chat_template = "{{ messages }}"
    oneshot(transformers.AutoModelForCausalLM.from_pretrained(tiny), **given)
    saved = transformers.AutoTokenizer.from_pretrained(out)
    assert (saved.get_vocab(), saved.chat_template) == (tokenizer.get_vocab(), "{{ messages }}")


def test_one_stage_with_other_variables(tiny, out):
    recipe = (
        "bits: 8\nprune_stage: {a_modifiers: {MagnitudePruningModifier: {mask_structure: 2:4}}}\n"
    )
    recipe += (
        "quant_stage: {a_modifiers: {QuantizationModifier: {ignore: [lm_head], config_groups: "
    )
    recipe += "{a: {targets: [Linear], weights: {num_bits: eval(bits), group_size: 32}}}}}}\n"
    oneshot(
        tiny,
        recipe=recipe,
        stage="quant",
        recipe_args=["bits=2"],
        output_dir=out,
        save_compressed=False,
    )
    weight = tensors_of(out / "quant")["model.layers.0.mlp.up_proj.weight"]
    assert len(weight[0, :32].unique()) <= 4
    assert not peers.is_two_of_four(weight)


def test_mistakes_are_typed_and_speak_of_arguments(tiny, out, capsys):
    given = {"model": tiny, "recipe": GPTQModifier(**GPTQ), "dataset": TEXTS, "output_dir": out}
    for mistake, kind, message in [
        ({"max_seq_length": 999}, burnish.InputError, "max_seq_length is 999"),
        ({"memory": "1 MB"}, burnish.MachineError, "but memory is 1.0 MB"),
        ({"recipe": GPTQModifier(sceme="W4A16")}, ValueError, "sceme"),
        (
            {"recipe": QuantizationScheme(weights=QuantizationArgs())},
            burnish.Error,
            "expected a modifier",
        ),
        ({"dataset": [{"a": 1}]}, burnish.InputError, "sample 1 has `a`.*text_column"),
        ({"preprocessing_func": "file.py:name"}, burnish.InputError, "function itself"),
        ({"preprocessing_func": lambda row: 1 / 0}, ZeroDivisionError, "zero"),
        ({"dataset": "a.safetensors", "data_collator": list}, burnish.InputError, "a token set"),
        (
            {"model": peers.tiny_model()},
            burnish.InputError,
            "loaded model has no.*Pass `tokenizer`",
        ),
        ({"seed": None}, burnish.InputError, "seed is None; expected a whole number"),
        ({"num_calibration_samples": "8"}, burnish.InputError, "num_calibration_samples is '8'"),
        ({"stage": "b"}, burnish.InputError, "no stage `b`"),
        ({"num_samples": 3}, TypeError, "num_samples"),
    ]:
        with pytest.raises(kind, match=message):
            oneshot(**given | mistake)
        assert not out.exists()
    with pytest.warns(DeprecationWarning, match="remove_columns"):
        oneshot(**given, remove_columns=["a"], pipeline="basic")
    log = capsys.readouterr().err
    assert "pipeline='basic' has no effect" in log
    assert "100%" in log


def test_ctrl_c_stops_a_job_that_needs_no_torch(tiny, out):
    recipe = "burnish.GPTQModifier(scheme='W4A16', ignore=['lm_head'])"
    # A shell's background jobs inherit a SIGINT that is ignored.
    script = "import burnish, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    script += f"burnish.oneshot({str(tiny)!r}, recipe={recipe}, "
    script += f"num_calibration_samples=9999, output_dir={str(out)!r})"
    with subprocess.Popen(
        [EXECUTABLE.with_name("python"), "-c", script], stderr=subprocess.PIPE, text=True
    ) as job:
        assert any("sampling text" in line for line in job.stderr)
        job.send_signal(signal.SIGINT)
        assert job.stderr.read().strip().endswith("KeyboardInterrupt")
    assert not out.exists()


@pytest.fixture
def example(monkeypatch, out):
    def run(name, model, dataset, *flags):
        arguments = ["--model", model, "--dataset", dataset, "--output", out, *flags]
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / "python" / name), run_name="__main__")
        return tensors_of(out)

    return run


@pytest.mark.parametrize(
    ("name", "family", "flags"),
    [
        ("qwen2_vl_w4a16.py", "qwen2_vl", []),
        ("qwen2_vl_w4a16.py", "qwen2_vl", ["--tower"]),
        ("mllama_w8a8.py", "mllama", []),
        ("custom_collator.py", "llava", []),
    ],
)
def test_the_vision_examples(name, family, flags, example, out, tmp_path):
    model, processor = vision.save_tiny(family, tmp_path / "source")
    tensors = example(
        name, tmp_path / "source", vision.write_captions(tmp_path / "images", 12), *flags
    )
    assert {"vis" in name for name in tensors if name.endswith("weight_scale")} == {
        False,
        bool(flags),
    }
    inputs = vision.inputs_of(processor, vision.chat(0, "Hm?"), [vision.picture(99)])
    ours, dense = (each(**inputs).logits for each in (vision.load(out), model))
    assert 0 < (ours - dense).norm() < 0.5 * dense.norm()


def test_the_staged_sparse_example(example, tiny, ids, out):
    example("sparse_train_quantize.py", tiny, ids, "--steps", 2)
    assert all(
        peers.is_two_of_four(x)
        for name, x in peers.load(out).named_parameters()
        if name.endswith("proj.weight")
    )
