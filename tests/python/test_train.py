"""`burnish train` and training stages, against PyTorch."""

import json
import re
import signal
import subprocess

import peers
import pytest
import torch
import yaml
from families import USUAL, tiny_of
from peers import is_two_of_four, linear_weights, tensors_of, zeros_in
from product import (
    EXECUTABLE,
    GRADIENTS_TOOL,
    ROOT,
    assert_refused,
    burnish,
    burnish_json,
    run,
    write_ids,
)
from safetensors.torch import load_file

CONFIGS = sorted((ROOT / "examples" / "training").glob("*.yaml"))
ROWS = peers.random_rows([110, 3, 41])
RIGL = {"type": "rigl", "sparsity": 0.6, "schedule": 4, "drop_fraction": [0.3, 0.1]}


def summed_over_predictions(loss_of_row):
    return sum(loss_of_row(torch.tensor([row])) for row in ROWS) / sum(len(row) - 1 for row in ROWS)


def next_token_loss(model, ids):
    return torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="sum")


def by_expert(family, name, tensor):
    """Splits a stack of experts into their layers, and returns any other tensor as it is."""
    stack = re.fullmatch(
        r"(.*?)(?:\.experts)?\.(gate_up|gate|up|down|input|output)_(proj|linear).*", name
    )
    if not stack or (tensor.ndim < 3 and not name.endswith("proj_bias")):
        return {name: tensor}
    module, kind, _ = stack.groups()
    layers = {}
    for i, rows in enumerate(tensor):
        rows = rows.T if family in ("gpt_oss", "llama4_text") and rows.ndim == 2 else rows
        parts = {kind.replace("output", "down"): rows}
        if kind in ("gate_up", "input"):
            halves = (rows[::2], rows[1::2]) if family == "gpt_oss" else rows.chunk(2)
            parts = dict(zip(("gate", "up"), halves, strict=True))
        suffix = "bias" if rows.ndim == 1 else "weight"
        layers |= {f"{module}.experts.{i}.{part}_proj.{suffix}": x for part, x in parts.items()}
    return layers


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"num_key_value_heads": 1, "head_dim": 20, "hidden_act": "gelu"}),
        ("mistral", {"sliding_window": 16}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 48}),
        *((name, {}) for name in USUAL if name not in ("llama", "gpt2")),
        *((name, {}) for name in ("gemma4", "glm5_next", "muse_glimmer", "step3p7")),
        ("opt", {"do_layer_norm_before": False, "word_embed_proj_dim": 64}),
        ("mpt", {"attn_config": {"clip_qkv": 1.0}}),
        ("gpt2", {}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"}),
    ],
    ids=str,
)
def test_gradients_equal_pytorchs(family, settings, out, tmp_path):
    model = tiny_of(family, **settings)
    for module in model.modules():
        module.padding_idx = None  # Rows are never padded, so no id is special.
    model.save_pretrained(out)
    run(GRADIENTS_TOOL, out, write_ids(tmp_path / "ids.jsonl", ROWS), tmp_path / "gradients")
    ours = load_file(tmp_path / "gradients")
    summed_over_predictions(lambda ids: next_token_loss(model, ids)).backward()
    # Saved in the weights' place, gradients get the same names and the same split into experts.
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    for buffer in model.buffers():
        buffer.zero_()
    model.save_pretrained(tmp_path / "expected")
    theirs = {}
    for name, gradient in tensors_of(tmp_path / "expected").items():
        if gradient.is_floating_point() and not re.search("vis|projector", name):
            theirs |= by_expert(family, name, gradient)
    assert ours.keys() == theirs.keys()
    for name, gradient in theirs.items():
        expected = (
            gradient.T if family == "gpt2" and ".c_" in name and gradient.ndim == 2 else gradient
        )
        torch.testing.assert_close(
            ours[name], expected, rtol=0, atol=1e-4 * expected.abs().max() + 1e-7, msg=name
        )


@pytest.mark.parametrize(
    ("optimizer", "distils"),
    [
        (
            {
                "type": "AdamW",
                "learning_rate": 3e-3,
                "weight_decay": 2,
                "betas": [0.8, 0.9],
                "eps": 1e-5,
            },
            False,
        ),
        ({"type": "adam", "learning_rate": 3e-3, "weight_decay": 0.1, "eps": 1e-5}, True),
        ({"type": "sgd", "learning_rate": 0.2, "momentum": 0.9, "nesterov": True}, True),
    ],
)
def test_steps_under_a_mask_equal_pytorchs(optimizer, distils, tiny, out, tmp_path):
    burnish(
        "compress", tiny, "-o", tmp_path / "pruned", "--sparsity", "2:4", "--prune", "magnitude"
    )
    config = {
        "sparsity": {"type": "static", "init_method": "from_zeros"},
        "optimizer": optimizer | {"max_gradient_norm": 0.5},
        "lr_schedule": {"type": "linear", "warmup_steps": 1},
        "batch_size": 1,
        "gradient_accumulation_steps": 3,
    }
    if distils:
        config["distillation"] = {"task_weight": 0.5, "teacher_weight": 2, "temperature": 3}
    flags = [
        "--dataset",
        write_ids(tmp_path / "ids.jsonl", ROWS),
        "--eval-samples",
        0,
        "--steps",
        4,
    ]
    flags += ["--config", yaml.dump(config), *(["--teacher", tiny] if distils else [])]
    result = burnish_json("train", tmp_path / "pruned", "-o", out, *flags)

    model, teacher = peers.load(tmp_path / "pruned"), peers.load(tiny)
    masks = {p: p != 0 for p in model.parameters()}
    options = {k: v for k, v in optimizer.items() if k not in ("type", "learning_rate")}
    groups = [
        {"params": [p for p in masks if p.ndim == 2]},
        {"params": [p for p in masks if p.ndim == 1], "weight_decay": 0},
    ]
    kind = {"AdamW": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[
        optimizer["type"]
    ]
    peer = kind(groups, **options)

    def loss_of(ids):
        if not distils:
            return next_token_loss(model, ids)
        q, p = ((m(ids).logits[0, :-1] / 3).log_softmax(-1) for m in (model, teacher))
        return 0.5 * next_token_loss(model, ids) + 2 * 9 * (p.exp() * (p - q)).sum()

    for share, ours in zip([1 / 2, 1, 2 / 3, 1 / 3], result["losses"], strict=True):
        peer.zero_grad()
        loss = summed_over_predictions(loss_of)
        assert ours == pytest.approx(loss.item(), rel=1e-4)
        loss.backward()
        for parameter, mask in masks.items():
            parameter.grad *= mask
        torch.nn.utils.clip_grad_norm_(masks, 0.5)
        for group in peer.param_groups:
            group["lr"] = share * optimizer["learning_rate"]
        peer.step()
    for name, weight in tensors_of(out).items():
        torch.testing.assert_close(weight, model.get_parameter(name).detach(), rtol=0, atol=5e-5)
    assert all(map(is_two_of_four, linear_weights(out).values()))


def command(source, out, ids, steps, **config):
    config = {"sparsity": RIGL, "batch_size": 2, "save_steps": 5, "log_steps": 1} | config
    return [
        "train",
        source,
        "-o",
        out,
        "--dataset",
        ids,
        "--config",
        yaml.dump(config),
        "--steps",
        steps,
    ]


def kill_after(arguments, line):
    with subprocess.Popen(
        [EXECUTABLE, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as job:
        assert any(line in said for said in job.stderr)
        job.send_signal(signal.SIGKILL)


@pytest.mark.parametrize(("family", "algorithm"), [("llama", "rigl"), ("gpt2", "set")])
def test_a_killed_run_resumes_bit_for_bit_on_other_threads(family, algorithm, ids, out, tmp_path):
    source = tmp_path / "source"
    peers.tiny_model(family).bfloat16().save_pretrained(source)
    sparsity = RIGL | {"type": algorithm}
    whole = burnish_json(*command(source, tmp_path / "whole", ids, 90, sparsity=sparsity))
    arguments = command(source, out, ids, 90, sparsity=sparsity)
    kill_after(arguments, "Step 12 of 90: loss")
    assert not (out / "config.json").exists()
    assert_refused(*arguments, "--seed", 1, naming=["another job", "--seed", "--overwrite"])
    resumed = burnish_json(*arguments, "--threads", 3)
    assert 10 <= resumed["resumed_from"] < 90
    assert resumed["losses"] == whole["losses"]
    state = ".training-state/checkpoint-90/burnish-training.safetensors"
    for name in ("/model.safetensors", state):
        assert (tmp_path / f"out{name}").read_bytes() == (tmp_path / f"whole{name}").read_bytes()
    assert [path.name for path in tmp_path.glob("out*/checkpoint*")] == ["checkpoint-90"]
    assert {weight.dtype for weight in tensors_of(out).values()} == {torch.bfloat16}
    peers.assert_same_logits(out, ROWS, tmp_path)
    assert_refused(*arguments, naming=["--overwrite"])


def test_a_constant_rate_goes_on_to_more_steps(tiny, ids, out, tmp_path):
    burnish(*command(tiny, tmp_path / "whole", ids, 7, lr_schedule="constant"))
    burnish(*command(tiny, out, ids, 3, lr_schedule="constant"))
    assert (
        burnish_json(*command(tiny, out, ids, 7, lr_schedule="constant"), "--overwrite")[
            "resumed_from"
        ]
        == 3
    )
    peers.assert_same_tensors(tensors_of(out), tensors_of(tmp_path / "whole"))


def test_a_loss_that_turns_nan_stops_and_the_last_good_checkpoint_loads(tiny, ids, out):
    wild = {"type": "sgd", "learning_rate": 300, "max_gradient_norm": 0, "weight_decay": 1}
    arguments = command(tiny, out, ids, 200, optimizer=wild, save_steps=1, lr_schedule="constant")
    assert_refused(*arguments, naming=["NaN", "learning_rate", "last good checkpoint"])
    (checkpoint,) = out.iterdir()
    assert peers.logits_of(peers.load(checkpoint), [1, 2, 3]).isfinite().all()


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_each_example_trains_and_reports_its_actual_sparsity(config, tiny, ids, out):
    flags = ["--dataset", ids, "--config", config, "--steps", 26, "--seq-len", 16]
    job = burnish("train", tiny, "-o", out, *flags, "--json")
    result = json.loads(job.stdout)
    written = torch.cat([weight.flatten() for weight in linear_weights(out).values()])
    assert result["sparsity"] == pytest.approx(zeros_in(written), abs=1e-4)
    assert f"sparsity {result['sparsity']:.2%}" in job.stderr
    assert result["masked_tensors"] == 14


def test_masks_that_would_undo_pruning_get_a_warning(tiny, ids, out, tmp_path):
    burnish(
        "compress", tiny, "-o", tmp_path / "pruned", "--sparsity", "0.5", "--prune", "magnitude"
    )
    arguments = command(tmp_path / "pruned", out, ids, 1, sparsity=RIGL | {"init_method": "random"})
    assert "from_zeros" in burnish_json(*arguments)["warnings"][0]


@pytest.mark.parametrize(
    ("config", "naming"),
    [
        ("batch_size: 2\n", ["no `sparsity:` block"]),
        ("sparsity: {type: lottery}\n", ["lottery", "static, gmp, set, rigl"]),
        ("sparsity: 0.5\noptimiser: {}\n", ["line 2", "nearest is `optimizer`"]),
        ("sparsity: 0.5\noptimizer: {momentum: 0.9}\n", ["momentum", "not a key"]),
        ("sparsity: {type: gmp, sparsity_schedule: [0.5]}\n", ["[step, sparsity]"]),
        ("sparsity: {type: static, param_name_patterns: {conv: }}\n", ["conv", "no parameter"]),
    ],
)
def test_a_bad_config_is_refused_before_any_work(config, naming, tiny, ids, out):
    assert_refused(
        "train", tiny, "-o", out, "--dataset", ids, "--steps", 1, "--config", config, naming=naming
    )
    assert not out.exists()


def test_stages_prune_train_and_quantize_and_a_killed_job_goes_on(tiny, ids, out, tmp_path):
    recipe = (ROOT / "examples" / "recipes" / "sparse24_train_w4a16.yaml").read_text()
    recipe = recipe.replace("orig_scale: 1", "orig_scale: 0")  # Random tokens teach nothing.
    flags = ["--recipe", recipe, "--dataset", ids, "--eval-samples", 0]
    assert_refused("compress", tiny, "-o", out, *flags, naming=["train_stage", "--steps"])
    flags += ["--steps", 60, "--config", "{optimizer: {lr: 1e-3}, save_steps: 4, log_steps: 1}"]
    burnish("compress", tiny, "-o", tmp_path / "whole", *flags)
    kill_after(["compress", tiny, "-o", out, *flags], "Step 6 of")
    assert "Resuming from step" in burnish("compress", tiny, "-o", out, *flags).stderr
    burnish("diff", out, tmp_path / "whole")
    assert not list(out.glob("checkpoint*")) + list(out.glob(".*"))

    model = peers.load(out)
    assert all(
        is_two_of_four(p) for name, p in model.named_parameters() if name.endswith("proj.weight")
    )
    burnish(
        "compress",
        tiny,
        "-o",
        tmp_path / "untrained",
        "--sparsity",
        "2:4",
        "--scheme",
        "W4A16",
        "--dataset",
        ids,
    )
    trained, untrained = (
        burnish_json("eval", folder, "--reference", tiny, "--dataset", ids)["kl"]
        for folder in (out, tmp_path / "untrained")
    )
    assert trained < 0.5 * untrained


def test_a_magnitude_ramp_takes_its_length_from_its_epochs(tiny, ids, out):
    ramp = {
        "init_sparsity": 0.1,
        "final_sparsity": 0.5,
        "start": 1,
        "end": 3,
        "update_scheduler": "linear",
    }
    recipe = peers.recipe_text(MagnitudePruningModifier=ramp | {"ignore": ["lm_head"]})
    flags = ["--recipe", recipe, "--dataset", ids, "--samples", 8, "--seq-len", 16]
    log = burnish("compress", tiny, "-o", out, *flags).stderr
    shares = [
        line.split("sparsity ")[1][:2] for line in log.splitlines() if line.startswith("Step")
    ]
    assert shares == ["0.", "10", "20", "30", "40", "50"]
    assert {zeros_in(weight) for weight in linear_weights(out).values()} == {0.5}
    assert_refused(
        "compress", tiny, "-o", out, "--overwrite", *flags, "--steps", 4, naming=["until step 6"]
    )


@pytest.mark.parametrize("in_one_job", [False, True])
def test_before_a_ramp_starts_only_zeros_of_the_same_job_are_held(in_one_job, tiny, ids, tmp_path):
    pruned, out = tmp_path / "pruned", tmp_path / "out"
    pruning = ["--sparsity", 0.5, "--prune", "magnitude"]
    burnish("compress", tiny, "-o", pruned, *pruning)
    ramp = {"init_sparsity": 0.1, "final_sparsity": 0.25, "start": 1, "end": 2}
    recipe = peers.recipe_text(MagnitudePruningModifier=ramp | {"ignore": ["lm_head"]})
    flags = ["--recipe", recipe, "--dataset", ids, "--samples", 8, "--seq-len", 16]
    source = [tiny, *pruning] if in_one_job else [pruned]
    log = burnish("compress", *source, "-o", out, *flags).stderr
    assert ("zeros of" in log) != in_one_job
    shares = {zeros_in(weight) for weight in linear_weights(out).values()}
    assert shares == {0.5 if in_one_job else 0.25}


def test_a_run_never_replaces_the_checkpoint_that_it_starts_from(tiny, ids, out):
    checkpoint = burnish_json(*command(tiny, out, ids, 2))["checkpoint"]
    assert_refused(*command(checkpoint, out, ids, 3), "--overwrite", naming=["training state"])
    burnish("check", checkpoint)


@pytest.mark.parametrize(
    ("sparsity", "warning"),
    [
        ({"type": "gmp", "sparsity_schedule": [[0, 0.1], [10, 0.5]]}, "further at step 10"),
        ({"type": "static", "init_method": "from_zeros"}, "none of their weights"),
    ],
    ids=str,
)
def test_masks_that_do_not_reach_their_aim_are_reported(sparsity, warning, tiny, ids, out):
    assert warning in str(burnish_json(*command(tiny, out, ids, 2, sparsity=sparsity))["warnings"])


def test_the_first_mask_keeps_the_largest_weights_by_default(tiny, ids, out):
    burnish(*command(tiny, out, ids, 1, sparsity=0.5))
    before = linear_weights(tiny)
    for name, weight in linear_weights(out).items():
        assert before[name][weight == 0].abs().max() <= before[name][weight != 0].abs().min()


def test_distillation_needs_a_teacher(tiny, ids, out):
    assert_refused(
        *command(tiny, out, ids, 2, distillation={"task_weight": 0}), naming=["--teacher"]
    )
