"""Every method runs on the blocks that differ most from Llama's."""

import json

import peers
import pytest
from families import tiny_of
from peers import recipe_text
from product import assert_refused, burnish, burnish_json, write_ids

FAMILIES = [
    "qwen3_5_text",  # DeltaNet.
    "kimi_linear",  # A decay for each channel, and low-rank gates.
    "nemotron_h",  # Mamba2, blocks of one sublayer, and latent experts.
    "granitemoehybrid",  # Multipliers, and stacked experts.
    "gemma4_text",  # Shared keys and values, and per-layer embeddings.
    "gemma4",  # Experts beside a dense MLP, in a multimodal model.
    "glm_moe_dsa",  # An indexer whose choice the next block reuses.
    "llama4_text",  # Chunked attention, and weighted inputs of experts.
    "olmo2",  # No norm before any layer.
    "deepseek_v4",  # Hyper-connections, compressed keys and hash routing.
    "qwen4_exp_text",  # Gated residual streams and n-gram embeddings.
]
# The short samples make whole batches in which attention is not yet sparse.
ROWS = peers.random_rows([96, 64] * 16 + [16] * 72)
UNSEEN = peers.random_rows([90], seed=1)
GROUP = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32}}
W4 = {"config_groups": {"all": GROUP}, "ignore": ["lm_head"]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", ROWS)
    return ["--dataset", path, "--samples", 88, "--eval-samples", 16, "--runtime", "none"]


@pytest.mark.parametrize("family", FAMILIES)
def test_methods_with_data_lose_less_than_search(family, data, out, tmp_path):
    tiny_of(family).save_pretrained(source := tmp_path / "source")

    def loss_of(*flags):
        command = ["compress", source, "-o", out, "--overwrite", "--threads", 1, *data, *flags]
        return burnish_json(*command)["evaluation"]["kl"]

    searched = loss_of("--scheme", "W4A16", "--method", "search")
    losses = {
        "refine on two ranks": loss_of("--scheme", "W4A16", "--tp", 2),
        "routed tokens": loss_of("--scheme", "W4A16", "--expert-tokens", "routed"),
        "distill": loss_of("--scheme", "W4A16", "--method", "distill"),
        "fit": loss_of("--fit", "6bits"),
    }
    assert max(losses.values()) < searched, losses
    rounded = loss_of("--scheme", "W4A16", "--method", "rtn")
    assert loss_of("--recipe", recipe_text(AutoRoundModifier=W4 | {"iters": 30})) < rounded


@pytest.mark.parametrize(
    "family", ["granitemoe", "minimax_m2", "hy_v3", "laguna", "nemotron_h", "gemma4", "step3p7"]
)
def test_reap_writes_a_model_that_transformers_runs_alike(family, ids, out, tmp_path):
    model = tiny_of(family)
    model.save_pretrained(tmp_path / "source")
    recipe = recipe_text(REAPPruningModifier={"sparsity": 0.34, "report_path": "reap.json"})
    flags = ["--recipe", recipe, "--dataset", ids, "--max-kl", "inf", "--runtime", "none"]
    burnish("compress", tmp_path / "source", "-o", out, *flags)
    for block in json.loads((out / "reap.json").read_text()).values():
        assert len(block["kept"]) < len(block["saliency"])
    smaller = peers.load(out, type(model))
    smaller.set_attn_implementation("eager")
    peers.assert_same_logits(out, UNSEEN, tmp_path, smaller)


def test_reap_does_not_drop_experts_that_a_hash_table_names(ids, out, tmp_path):
    tiny_of("deepseek_v4").save_pretrained(tmp_path / "source")
    recipe = recipe_text(REAPPruningModifier={"sparsity": 0.34})
    command = ["compress", tmp_path / "source", "-o", out, "--recipe", recipe, "--dataset", ids]
    assert_refused(*command, naming=["tid2eid"])


@pytest.mark.parametrize("family", ["granite", "granitemoe", "glm4_moe", "llama4_text", "hy_v3"])
def test_spinquant_leaves_the_output_alone(family, out, tmp_path):
    model = tiny_of(family)
    model.save_pretrained(tmp_path / "source")
    recipe = recipe_text(SpinQuantModifier={"rotations": ["R1", "R2"]})
    burnish("compress", tmp_path / "source", "-o", out, "--recipe", recipe, "--runtime", "none")
    peers.assert_same_logits(out, UNSEEN, tmp_path, model)


def test_a_shared_cache_is_not_quantized(ids, out, tmp_path):
    tiny_of("gemma4_text").save_pretrained(tmp_path / "source")
    cache = {"num_bits": 8, "type": "float", "strategy": "tensor"}
    recipe = recipe_text(QuantizationModifier=W4 | {"kv_cache_scheme": cache})
    command = ["compress", tmp_path / "source", "-o", out, "--recipe", recipe, "--dataset", ids]
    assert_refused(*command, naming=["cache", "share"])
