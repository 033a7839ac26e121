"""LoRA adapters, merged as the model is read. peft itself says what the result should be."""

import json
import os
import shutil

import peers
import peft
import peft.helpers
import pytest
import torch
import transformers
import vision
from adapters import (
    ATTENTION,
    BIASED,
    BOTH_TABLES,
    ROW,
    STACKS,
    TIED,
    assert_behaves_like,
    assert_merges_like_peft,
    edit_json,
    edit_tensors,
    fine_tuned,
    merge,
    renamed,
    saved_base,
)
from families import tiny_of
from interruptions import Job
from product import assert_refused, burnish, burnish_json, files_of, write_lines
from safetensors.torch import save_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def beside(tiny, adapter, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "beside")
    return shutil.copytree(adapter, folder, dirs_exist_ok=True)


VARIANTS = {
    "plain": ("llama", {}, {"target_modules": "all-linear"}),
    "rslora": ("llama", {}, ATTENTION | {"use_rslora": True}),
    "dora": ("llama", BIASED, {"target_modules": "all-linear", "use_dora": True}),
    "patterns": (
        "llama",
        {},
        ATTENTION
        | {"rank_pattern": {"v_proj": 2, r"layers\.1\..*": 7}}
        | {"alpha_pattern": {"q_proj": 30, "0.self_attn.q_proj": 1}},
    ),
    "some layers": ("llama", {}, ATTENTION | {"layers_to_transform": [1]}),
    "orthogonal": ("llama", {}, ATTENTION | {"init_lora_weights": "orthogonal"}),
    "mica": ("llama", {}, ATTENTION | {"init_lora_weights": "mica"}),
    "nora": ("llama", {}, ATTENTION | {"init_lora_weights": "nora"}),
    "all biases": ("llama", BIASED, ATTENTION | {"bias": "all", "modules_to_save": ["up_proj"]}),
    "own biases": ("llama", BIASED, ATTENTION | {"bias": "lora_only", "lora_bias": True}),
    "saved modules": ("llama", {}, ATTENTION | {"modules_to_save": ["norm", "mlp", "lm_head"]}),
    "embedding": ("llama", {}, {"target_modules": BOTH_TABLES}),
    "embedding dora": ("llama", {}, {"target_modules": BOTH_TABLES, "use_dora": True}),
    "tokens": ("llama", {}, ATTENTION | {"trainable_token_indices": [7, 3, 259]}),
    "conv1d": ("gpt2", {}, {"target_modules": ["c_attn", "c_proj"]}),
    "conv1d dora": ("gpt2", {}, {"target_modules": ["c_fc", "c_proj", "wpe"], "use_dora": True}),
    "renamed head": ("gpt_neox", {}, {"target_modules": ["query_key_value", "lm_head"]}),
    "no family": ("cohere", {}, {"target_modules": "all-linear"}),
    "mixtral": ("mixtral", {}, {"target_modules": "all-linear"}),
    "separate experts": ("qwen3_moe", {}, STACKS | {"rank_pattern": {"experts.down_proj": 3}}),
    "square stack": ("qwen3_moe", {}, STACKS | {"target_parameters": ["experts.gate_up_proj"]}),
    "saved experts": ("mixtral", {}, ATTENTION | {"modules_to_save": ["experts"]}),
    "shared experts": ("deepseek_v3", {}, {"target_modules": "all-linear"}),
    "transposed stacks": ("gpt_oss", {}, STACKS),
    "square transposed stack": ("gpt_oss", {}, STACKS | {"target_parameters": ["gate_up_proj"]}),
    "renamed stacks": ("granitemoe", {"num_local_experts": 4}, STACKS),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_weights_and_logits_are_pefts(variant, tmp_path, out):
    family, settings, options = VARIANTS[variant]
    tuned = fine_tuned(saved_base(tiny_of(family, **settings), tmp_path / "base"), **options)
    tuned.save_pretrained(tmp_path / "adapter")
    merged = assert_behaves_like(merge(tmp_path / "adapter", out), tuned)
    assert_merges_like_peft(merged, tuned)


ENSURE = {"ensure_weight_tying": True}
# For a tied base model: the adapter's options, and whether the merged model is still tied.
TIES = {
    "neither": ("llama", ATTENTION, True),
    "head": ("llama", {"target_modules": ["lm_head"]}, False),
    "embedding": ("llama", {"target_modules": ["embed_tokens"]}, False),
    "both": ("llama", {"target_modules": BOTH_TABLES}, False),
    "both, tied": ("llama", {"target_modules": BOTH_TABLES} | ENSURE, True),
    "saved head": ("llama", ATTENTION | {"modules_to_save": ["lm_head"]}, False),
    "saved embedding": ("llama", ATTENTION | {"modules_to_save": ["embed_tokens"]}, False),
    "saved both": ("llama", ATTENTION | {"modules_to_save": BOTH_TABLES}, False),
    "saved both, tied": ("llama", ATTENTION | {"modules_to_save": BOTH_TABLES} | ENSURE, True),
    "tokens": ("llama", ATTENTION | {"trainable_token_indices": [3, 259]}, True),
    "tokens by name": (
        "llama",
        ATTENTION | {"trainable_token_indices": {"embed_tokens": [3]}},
        True,
    ),
    "other tokens": (
        "llama",
        ATTENTION | {"trainable_token_indices": {"embed_tokens": [3, 5], "lm_head": [7]}},
        False,
    ),
    "scaled embedding": ("gemma2", {"target_modules": ["embed_tokens"]}, False),
    "gpt2": ("gpt2", {"target_modules": ["c_attn", "lm_head"]}, False),
    "no family": ("cohere", {"target_modules": ["embed_tokens"]}, False),
}


@pytest.mark.parametrize("added_tokens", [0, 4])
@pytest.mark.parametrize("case", TIES)
def test_a_tied_model_is_untied_only_where_the_peft_model_is(case, added_tokens, tmp_path, out):
    family, options, stays_tied = TIES[case]
    model = saved_base(tiny_of(family, **TIED), tmp_path / "base")
    model.resize_token_embeddings(peers.VOCABULARY + added_tokens, mean_resizing=False)
    tuned = fine_tuned(model, **options)
    tuned.save_pretrained(tmp_path / "adapter")
    merged = assert_behaves_like(merge(tmp_path / "adapter", out), tuned)
    assert merged.config.vocab_size == peers.VOCABULARY + added_tokens
    assert merged.config.tie_word_embeddings == stays_tied
    assert ("lm_head.weight" in peers.tensors_of(out)) != stays_tied


@pytest.mark.parametrize("family", ["llava", "gemma3", "qwen2_vl", "qwen3_vl", "mllama", "smolvlm"])
def test_vision_language_models_are_matched_although_transformers_renames_them(
    family, tmp_path, out
):
    kind = transformers.AutoModelForImageTextToText
    vision.save_tiny(family, tmp_path / "base")
    # `proj` is also the convolution that embeds Qwen's patches.
    targets = ["q_proj", "down_proj", "fc1", "proj", "patch_embedding", "linear_1"]
    tuned = fine_tuned(
        kind.from_pretrained(tmp_path / "base"),
        target_modules=targets,
        modules_to_save=["lm_head"],
        task_type=None,
    )
    tuned.save_pretrained(tmp_path / "adapter")
    assert_merges_like_peft(peers.load(merge(tmp_path / "adapter", out), kind), tuned)


def test_a_checkpoint_without_the_base_models_prefix_is_matched(tmp_path, out):
    model = saved_base(tiny_of("gpt2"), tmp_path / "base")
    change = renamed(lambda name: name.removeprefix("transformer."))
    edit_tensors(tmp_path / "base" / "model.safetensors", change)
    tuned = fine_tuned(model, target_modules=["c_attn", "wte"])
    tuned.save_pretrained(tmp_path / "adapter")
    assert_behaves_like(merge(tmp_path / "adapter", out), tuned)


def test_an_adapter_with_a_layer_for_each_expert_is_merged(tmp_path, adapter, out):
    """peft wrote these before transformers stacked the experts, and still loads them."""
    base = saved_base(tiny_of("mixtral"), tmp_path / "base")
    tensors = {}
    for name, weight in peers.tensors_of(tmp_path / "base").items():
        if ".experts." in name:
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[f"{module}.lora_A.weight"] = 0.1 * torch.randn(4, weight.shape[1])
            tensors[f"{module}.lora_B.weight"] = 0.1 * torch.randn(weight.shape[0], 4)
    save_file(tensors, adapter / "adapter_model.safetensors")
    edit_json(adapter / "adapter_config.json", target_modules=["w1", "w2", "w3"])
    merge(tmp_path / "base", out, "--adapter", adapter)
    assert_behaves_like(out, peft.PeftModel.from_pretrained(base, adapter))


@pytest.mark.parametrize("targets", [["gate_up_proj"], ["gate_up_proj", "down_proj"]])
def test_stacks_from_before_peft_0_19_have_inputs_and_outputs_swapped(targets, tmp_path, out):
    model = saved_base(tiny_of("qwen3_moe"), tmp_path / "base")
    tuned = fine_tuned(model, target_modules=[], target_parameters=targets)
    tuned.save_pretrained(tmp_path / "adapter")

    def swap(tensors):
        for name in [name for name in tensors if "lora_A" in name]:
            other = name.replace("lora_A", "lora_B")
            a, b = tensors[name].unflatten(0, (-1, 4)), tensors[other].unflatten(1, (4, -1))
            tensors[name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
            tensors[other] = a.permute(2, 1, 0).flatten(1, 2).contiguous()
        return tensors

    edit_tensors(tmp_path / "adapter" / "adapter_model.safetensors", swap)
    edit_json(tmp_path / "adapter" / "adapter_config.json", peft_version="0.18.1")
    assert_behaves_like(merge(tmp_path / "adapter", out), tuned)


def test_a_16_bit_model_is_rounded_once(wide, tmp_path, out):
    model = transformers.AutoModelForCausalLM.from_pretrained(wide["bfloat16"], dtype="auto")
    tuned = fine_tuned(model, target_modules="all-linear")
    tuned.save_pretrained(tmp_path / "adapter")
    ours = peers.tensors_of(merge(tmp_path / "adapter", out))
    before = peers.tensors_of(wide["bfloat16"])
    for name, layer in tuned.base_model.model.named_modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            exact = before[f"{name}.weight"] + layer.get_delta_weight("default")
            assert exact.dtype == torch.float32
            assert (ours[f"{name}.weight"] != exact.bfloat16()).float().mean() < 1e-3


def test_a_classifiers_adapter_needs_a_base_with_its_head(tiny, tmp_path, out):
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(tiny, num_labels=3, pad_token_id=0)
    model.save_pretrained(tmp_path / "classifier")
    tuned = fine_tuned(model, task_type="SEQ_CLS", **ATTENTION)
    tuned.save_pretrained(tmp_path / "adapter")
    command = ["convert", tmp_path / "adapter", "-o", out, "--to", "dense"]
    assert_refused(*command, naming=["score.weight", "SEQ_CLS", "merge_and_unload"])
    merge(tmp_path / "classifier", out, "--adapter", tmp_path / "adapter")
    assert_merges_like_peft(peers.load(out, kind), tuned)


def test_an_adapter_is_found_alone_beside_its_base_or_by_the_flag(
    tiny, lora, adapter, beside, tmp_path
):
    # Trainers leave a config.json with the adapter, which does not make its folder a model.
    shutil.copy(tiny / "config.json", adapter)
    # The base that the config names is not needed when the weights are beside it.
    edit_json(beside / "adapter_config.json", base_model_name_or_path="/gone")
    expected = peers.logits_of(peers.load(lora / "merged"), ROW)
    without = (peers.logits_of(peers.load(tiny), ROW) - expected).norm()
    outputs = []
    for i, model in enumerate([[adapter], [beside], [tiny, "--adapter", adapter]]):
        burnish("compress", *model, "-o", tmp_path / str(i), "--scheme", "W8A16")
        outputs.append(peers.tensors_of(tmp_path / str(i)))
        peers.assert_same_tensors(outputs[i], outputs[0])
        for path in (tmp_path / str(i)).iterdir():
            assert not path.name.startswith("adapter")
            assert bytes(tmp_path.parent) not in path.read_bytes(), path.name
    assert (peers.logits_of(peers.load(tmp_path / "1"), ROW) - expected).norm() < without / 10


@pytest.mark.parametrize("base", ["beside/../base", "../base"])
def test_a_relative_base_is_found_from_here_or_from_the_adapter(
    base, tiny, lora, adapter, beside, tmp_path, out
):
    (tmp_path / "base").symlink_to(tiny)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=base)
    burnish("convert", "adapter", "-o", out, "--to", "dense", cwd=tmp_path)
    torch.testing.assert_close(peers.tensors_of(out), peers.tensors_of(lora / "merged"))


def test_hub_ids_are_fetched_at_the_revision_that_the_config_gives(
    tiny, lora, adapter, wide, tmp_path, out
):
    def cache(name, revision, folder, commit):
        repository = tmp_path / "hub" / f"models--org--{name}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / revision).write_text(commit)

    edit_json(adapter / "adapter_config.json", base_model_name_or_path="org/base", revision="v1")
    cache("base", "main", wide["float32"], "a" * 40)
    cache("base", "v1", tiny, "b" * 40)
    cache("tuned", "main", adapter, "c" * 40)
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    burnish("convert", "org/tuned", "-o", out, "--to", "dense", env=offline)
    torch.testing.assert_close(peers.tensors_of(out), peers.tensors_of(lora / "merged"))
    for model in (["org/tuned"], [tiny, "--adapter", "org/tuned"]):
        plan = burnish_json("compress", *model, "--scheme", "W8A16", "--dry-run", env=offline)
        assert plan["quantized_layers"] == 14


@pytest.mark.parametrize(
    "flags",
    [
        ["compress", "--scheme", "W4A16", "--samples", 8],
        ["compress", "--scheme", "W8A8", "--samples", 8, "--tp", 2],
        ["compress", "--scheme", "W8A16", "--sparsity", "2:4", "--samples", 8],
        ["train", "--steps", 2, "--config", "sparsity: null"],
    ],
    ids=["refine", "ranks", "several steps", "train"],
)
def test_a_job_gives_what_it_gives_for_the_merged_model(flags, tiny, adapter, ids, tmp_path):
    merged = merge(adapter, tmp_path / "merged")
    command, *rest = [*flags, "--dataset", ids]
    direct = burnish_json(command, tiny, "--adapter", adapter, "-o", tmp_path / "a", *rest)
    in_two = burnish_json(command, merged, "-o", tmp_path / "b", *rest)
    assert direct["evaluation"] == in_two["evaluation"]
    peers.assert_same_tensors(peers.tensors_of(tmp_path / "a"), peers.tensors_of(tmp_path / "b"))


def test_commands_that_only_read_see_the_merged_model(tiny, lora, adapter, ids, tmp_path):
    def kl(*models):
        return burnish_json("eval", *models, "--dataset", ids)["kl"]

    assert kl(tiny, "--reference", adapter) > 1e-2
    assert kl(lora / "merged", "--reference", adapter) < 1e-8
    assert kl(tiny, "--adapter", adapter, "--reference", lora / "merged") < 1e-8
    prompt = ["--prompt", "Hello", "--max-tokens", 12]
    answer = burnish_json("generate", tiny, "--adapter", adapter, *prompt)
    assert (
        answer["completions"] == burnish_json("generate", lora / "merged", *prompt)["completions"]
    )
    assert burnish("diff", adapter, tiny, check=False).returncode == 1
    burnish("diff", adapter, merge(adapter, tmp_path / "merged"))


def test_a_teacher_may_be_an_adapter(tiny, lora, adapter, ids, tmp_path):
    def losses(teacher, out):
        flags = ["--steps", 2, "--config", "sparsity: null", "--dataset", ids, "--teacher", teacher]
        return burnish_json("train", tiny, "-o", tmp_path / out, *flags)["losses"]

    assert losses(adapter, "a") == pytest.approx(losses(lora / "merged", "b"), rel=1e-4)


@pytest.mark.parametrize("brings", ["tokenizer", "template"])
def test_text_goes_through_the_adapters_tokenizer_and_template(brings, tiny, tmp_path):
    tokenizer, model = peers.tiny_tokenizer(), peers.load(tiny)
    tokenizer.chat_template = "{% for m in messages %}<a-new-token>{{ m.content }}{% endfor %}"
    if brings == "tokenizer":
        tokenizer.add_tokens(["<one>", "<two>", "<a-new-token>"])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        tokenizer.save_pretrained(tmp_path / "adapter")
    tuned = fine_tuned(model, modules_to_save=BOTH_TABLES, **ATTENTION)
    tuned.save_pretrained(tmp_path / "adapter")
    (tmp_path / "adapter" / "chat_template.jinja").write_text(tokenizer.chat_template)
    messages = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": messages}])
    expected = peers.scores(tuned, [tokenizer.apply_chat_template(messages)["input_ids"]])
    found = burnish_json("eval", tmp_path / "adapter", "--dataset", chats)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    written = transformers.AutoTokenizer.from_pretrained(
        merge(tmp_path / "adapter", tmp_path / "out")
    )
    assert written.apply_chat_template(messages) == tokenizer.apply_chat_template(messages)


def test_threads_do_not_change_the_result(wide, tmp_path):
    options = {"target_modules": ["q_proj", "up_proj", "embed_tokens"], "use_dora": True}
    fine_tuned(peers.load(wide["float32"]), **options).save_pretrained(tmp_path / "adapter")
    one, four = (merge(tmp_path / "adapter", tmp_path / n, "--threads", n) for n in "14")
    assert files_of(one) == files_of(four)


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("change", ["nothing", "weights", "config"])
def test_an_interrupted_job_notices_a_changed_adapter(change, with_data, adapter, ids, tmp_path):
    data = ["--dataset", ids, "--samples", 4] if with_data else []
    job = Job(tmp_path, "compress", adapter, "--scheme", "W4A16", *data)
    job.run(fault="after commit 1")
    if change == "nothing":
        assert json.loads(job.finish("--json").stdout)["resumed"]
        return
    if change == "config":
        edit_json(adapter / "adapter_config.json", lora_alpha=1)
    else:
        edit_tensors(
            adapter / "adapter_model.safetensors", lambda all_: {k: 2 * x for k, x in all_.items()}
        )
    result = job.run()
    assert result.returncode == 2
    assert "the weights" in result.stderr


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"peft_type": "PREFIX_TUNING"}, "PREFIX_TUNING"),
        ({"alora_invocation_tokens": [1]}, "aLoRA"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer replication"),
        ({"use_qalora": True}, "QA-LoRA"),
        ({"arrow_config": {"top_k": 2}}, "Arrow"),
        ({"use_next_years_lora": True}, "use_next_years_lora"),
        ({"init_lora_weights": "pissa_niter_4"}, "PiSSA"),
        ({"init_lora_weights": "olora"}, "OLoRA"),
        ({"init_lora_weights": "corda"}, "CorDA"),
        ({"init_lora_weights": "loftq"}, "LoftQ"),
        ({"init_lora_weights": "unheard_of"}, "init_lora_weights"),
        ({"r": 8}, "a rank of 8"),
        ({"use_dora": True}, "no DoRA magnitudes"),
        ({"rank_pattern": {"(": 4}}, "not a regular expression"),
        ({"base_model_name_or_path": "/no/such/folder"}, "--adapter"),
        ({"base_model_name_or_path": "."}, "--adapter"),
        ({"base_model_name_or_path": None}, "--adapter"),
    ],
)
def test_a_config_that_cannot_be_merged_is_refused_by_name(changes, naming, adapter, out):
    edit_json(adapter / "adapter_config.json", **changes)
    command = ["compress", adapter, "-o", out, "--scheme", "W8A16"]
    assert_refused(*command, naming=[naming], cwd=adapter)
    assert not out.exists()


Q_PROJ = "base_model.model.model.layers.0.self_attn.q_proj"
DAMAGE = {
    "layers.7": renamed(lambda name: name.replace("layers.1", "layers.7")),
    "lacks lora_A or lora_B": lambda all_: {k: x for k, x in all_.items() if "lora_B" not in k},
    "lora_E": lambda all_: all_ | {f"{Q_PROJ}.lora_E": torch.ones(4, 1)},
    "v_head": lambda all_: all_ | {"base_model.model.v_head.weight": torch.ones(1, 128)},
    "[4, 64]": lambda all_: all_ | {f"{Q_PROJ}.lora_A.weight": torch.ones(4, 64)},
    "gathered": lambda all_: all_ | {f"{Q_PROJ}.lora_A.weight": torch.ones(0)},
    "lora_A.weight` holds NaN": lambda all_: (
        all_ | {f"{Q_PROJ}.lora_A.weight": torch.full((4, 128), torch.nan)}
    ),
    "resized vocabulary": lambda all_: all_ | {"lm_head.weight": torch.ones(300, 128)},
    "holds no tensors": lambda _: {},
}


@pytest.mark.parametrize("naming", DAMAGE)
def test_no_tensor_of_an_adapter_is_dropped(naming, adapter, out):
    edit_tensors(adapter / "adapter_model.safetensors", DAMAGE[naming])
    assert_refused("compress", adapter, "-o", out, "--scheme", "W8A16", naming=[naming])
    assert not (out / "config.json").exists()


def test_a_bias_that_the_base_has_no_place_for_is_refused(tiny, tmp_path, out):
    with pytest.warns(Warning, match="has no bias"):
        tuned = fine_tuned(peers.load(tiny), lora_bias=True, **ATTENTION)
    tuned.save_pretrained(tmp_path / "a")
    assert_refused("convert", tmp_path / "a", "-o", out, "--to", "dense", naming=["lora_bias"])


def test_a_pissa_adapter_is_merged_once_it_is_converted(tiny, tmp_path, out):
    config = peft.LoraConfig(init_lora_weights="pissa", task_type="CAUSAL_LM", **ATTENTION)
    tuned = peft.get_peft_model(peers.load(tiny), config)
    tuned.peft_config["default"].init_lora_weights = True
    tuned.save_pretrained(tmp_path / "initial")
    tuned.peft_config["default"].init_lora_weights = "pissa"
    for name, parameter in tuned.named_parameters():
        if "lora_" in name:
            parameter.data.add_(0.05 * torch.randn_like(parameter))
    tuned.save_pretrained(
        tmp_path / "adapter", path_initial_model_for_weight_conversion=str(tmp_path / "initial")
    )
    assert_behaves_like(merge(tmp_path / "adapter", out), tuned.eval())


def test_an_incomplete_or_second_adapter_is_never_ignored(adapter, beside, out):
    command = ["compress", beside, "-o", out, "--scheme", "W8A16"]
    assert_refused(*command, "--adapter", adapter, naming=["an adapter of its own"])
    (beside / "adapter_model.safetensors").rename(beside / "adapter_model.bin")
    assert_refused(*command, naming=["adapter_model.bin", "pickle"])
    (beside / "adapter_model.bin").rename(beside / "adapter_model.safetensors")
    (beside / "adapter_config.json").unlink()
    assert_refused(*command, naming=["has no adapter_config.json"])


def test_an_older_output_with_a_leftover_config_opens_with_a_warning(tiny, adapter, ids, out):
    burnish("compress", tiny, "-o", out, "--scheme", "W8A16")
    shutil.copy(adapter / "adapter_config.json", out)
    assert "lacks that fine-tune" in burnish("eval", out, "--dataset", ids).stderr


def test_a_quantized_base_is_refused_in_favour_of_the_dense_one(tiny, adapter, tmp_path, out):
    flags = ["-o", out, "--scheme", "W8A16"]
    burnish("compress", tiny, "-o", tmp_path / "quantized", "--scheme", "W8A16")
    assert_refused(
        "compress", tmp_path / "quantized", "--adapter", adapter, *flags, naming=["dense base"]
    )
    section = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    edit_json(tmp_path / "quantized" / "config.json", quantization_config=section)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(tmp_path / "quantized"))
    assert_refused("compress", adapter, *flags, naming=["bitsandbytes", "dense base", "--adapter"])


def test_check_says_that_it_does_not_merge(adapter, beside, out):
    assert_refused("check", adapter, naming=["is a peft adapter", "--to dense"])
    result = burnish("check", beside, check=False)
    assert result.returncode == 1
    assert "only the weights are checked" in result.stderr
    assert "is an adapter" in " ".join(result.stdout.split())
    assert_refused("check", beside, "--fix", "-o", out, naming=["would lose"])
