"""A config key that changes a model's arithmetic is honoured or refused.

A seeded sample of the changes runs by default, and all of them with BURNISH_ALL_CONFIG_KEYS=1.
"""

import json
import os
import random

import config_keys
import peers
import pytest
from config_keys import FAMILIES, Change, Sweep
from families import tiny_of
from product import assert_refused, burnish

WHOLE = os.environ.get("BURNISH_ALL_CONFIG_KEYS") == "1"
SAMPLE = 3
# Tokenizing an image takes seconds, so the sample has one vision family.
SWEPT = FAMILIES if WHOLE else [*config_keys.TEXT_FAMILIES, "qwen3_vl"]
FULL, SLIDING = config_keys.FULL, config_keys.SLIDING


def test_every_key_of_the_installed_transformers_is_classified():
    unknown = {
        (family, key)
        for family in FAMILIES
        for _, config in config_keys.levels_of(config_keys.tiny_config(family))
        for key in config_keys.keys_of(config)
        if not config_keys.is_classified(key)
    }
    assert not unknown, "Add each to a table in config_keys.py, and run the whole sweep."
    assert not config_keys.unclassified_rope_keys()


@pytest.mark.parametrize("family", SWEPT)
def test_a_changed_key_is_honoured_or_refused_by_name(family, tmp_path):
    sweep = Sweep(family, tmp_path)
    changes = list(sweep.changes())
    random.Random(family).shuffle(changes)
    faults, tried = [], 0
    for change in changes:
        outcome = sweep.outcome(change)
        if outcome.startswith("FAULT"):
            faults.append((change, outcome))
        tried += outcome not in ("invalid", "no effect")
        if tried == SAMPLE and not WHOLE:
            break
    assert tried >= SAMPLE
    assert not faults


@pytest.mark.parametrize(
    ("family", "key", "value", "outcome"),
    [
        ("mistral", "layer_types", [FULL, SLIDING], "honoured"),
        ("gpt_oss", "rope_parameters", config_keys.ABSENT, "honoured"),
        ("gpt2", "num_attention_heads", 8, "honoured"),
        ("gemma3_text", "attn_logit_softcapping", 1.0, "no effect"),
        ("qwen3_moe", "layer_types", [FULL, SLIDING], "refused"),
        ("llama", "rope_scaling", {"rope_type": "proportional"}, "refused"),
    ],
    ids=str,
)
def test_keys_that_are_easy_to_misread(family, key, value, outcome, tmp_path):
    assert Sweep(family, tmp_path).outcome(Change((), key, value)) == outcome


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("llama", {"sliding_window": 16}),
        ("llama", {"layer_types": [FULL, SLIDING]}),
        ("llama", {"logit_scale": 0.5}),
        ("llama", {"qkv_bias": True}),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0, "alpha": 1000.0}}),
        ("mistral", {"llama_4_scaling": {"original_max_position_embeddings": 16, "beta": 0.1}}),
        ("qwen3", {"use_bidirectional_attention": True}),
        ("qwen3", {"qk_norm": False}),
        ("qwen3_moe", {"shared_expert_intermediate_size": 64}),
        ("qwen3_next", {"attn_output_gate": False}),
        ("deepseek_v3", {"index_topk": 16}),
        ("deepseek_v3", {"topk_method": "greedy"}),
        ("bloom", {"slow_but_exact": True, "pretraining_tp": 2}),
    ],
    ids=str,
)
def test_keys_on_which_the_runtimes_disagree_are_refused(family, setting, ids, out):
    tiny_of(family).save_pretrained(out)
    config = out / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | setting))
    assert_refused("eval", out, "--dataset", ids, naming=[next(iter(setting))])
    burnish("compress", out, "--scheme", "FP8_DYNAMIC", "--dry-run")


def test_a_window_that_covers_the_context_changes_nothing(rows, out, tmp_path):
    peers.tiny_model(sliding_window=128).save_pretrained(out)
    peers.assert_same_logits(out, rows[:1], tmp_path)
