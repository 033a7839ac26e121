"""Multi-token prediction (MTP) layers, against transformers' own layer for them."""

import copy
import json
import re

import peers
import pytest
import torch
from families import tiny_of
from peers import recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, write_ids
from safetensors.torch import save_file
from transformers.modeling_layers import MtpLayer

ROWS = peers.random_rows([20] * 48)
IDS = torch.tensor(ROWS)
QWEN_NAMES = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}


class Drafter:
    """A tiny model with an MTP layer that is like its last block, but has other weights."""

    def __init__(self, family, folder):
        self.model = tiny_of(family)
        self.model.save_pretrained(folder)
        base, config = self.model.model, self.model.config
        self.layer = MtpLayer(config, type(base.layers[1]), type(base.norm), 1, False).eval()
        for parameter in self.layer.parameters():
            parameter.data.normal_(0.5 if parameter.ndim == 1 else 0, 0.1)
        # Saved in the last block's place, the layer gets the names that checkpoints have.
        twin = copy.deepcopy(self.model)
        twin.model.layers[1] = self.layer.mtp_block
        twin.save_pretrained(folder / "twin")
        is_qwen = family.startswith("qwen")
        self.prefix = "mtp.layers.0." if is_qwen else "model.layers.2."
        tensors = tensors_of(folder)
        for name, value in tensors_of(folder / "twin").items():
            if found := re.match(r".*layers\.1\.(.*)", name):
                tensors[self.prefix + found[1]] = value
        for name, other in QWEN_NAMES.items():
            stored = f"mtp.{other}" if is_qwen else self.prefix + name
            tensors[f"{stored}.weight"] = getattr(self.layer, name).weight.data
        save_file({name: x.clone() for name, x in tensors.items()}, folder / "model.safetensors")
        settings = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(settings | {"num_nextn_predict_layers": 1}))

    @torch.no_grad()
    def inputs_of(self, module):
        """Returns what a module of the MTP layer reads."""
        base, seen, given = self.model.model, [], {}
        hook = base.layers[1].register_forward_pre_hook(
            lambda _, args, kwargs: given.update(kwargs), with_kwargs=True
        )
        hidden = base(IDS, use_cache=False)[0]
        hook.remove()
        own = self.layer.mtp_block.get_submodule(module)
        own.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
        following = base.embed_tokens(torch.cat([IDS[:, 1:], IDS[:, -1:]], 1))
        keys = ("position_embeddings", "attention_mask", "position_ids")
        self.layer(following, hidden, *(given[key] for key in keys), None)
        return seen[0].flatten(0, -2)


@pytest.fixture
def data(tmp_path):
    ids = write_ids(tmp_path / "ids.jsonl", ROWS)
    return ["--dataset", ids, "--samples", len(ROWS), "--eval-samples", 0, "--runtime", "none"]


@pytest.mark.parametrize(
    ("family", "last_layer"),
    [
        ("deepseek_v3", "mlp.shared_experts.down_proj"),
        ("deepseek_v32", "mlp.shared_experts.down_proj"),
        ("glm4_moe", "mlp.shared_experts.down_proj"),
        ("qwen3_5_text", "mlp.down_proj"),
        ("qwen3_next", "mlp.shared_expert.down_proj"),
    ],
)
def test_activation_scales_come_from_the_layers_real_inputs(
    family, last_layer, data, out, tmp_path
):
    drafter = Drafter(family, source := tmp_path / "source")
    inputs = {"num_bits": 8, "type": "float", "strategy": "tensor", "observer": "static_minmax"}
    group = {"targets": ["Linear"], "weights": {"num_bits": 8}, "input_activations": inputs}
    recipe = recipe_text(
        QuantizationModifier={"config_groups": {"all": group}, "ignore": ["lm_head"]}
    )
    burnish("compress", source, "-o", out, "--recipe", recipe, "--mtp", *data)
    for module in ("self_attn.o_proj", last_layer):
        scale = tensors_of(out)[f"{drafter.prefix}{module}.input_scale"].item()
        assert scale == pytest.approx(drafter.inputs_of(module).abs().max().item() / 448, rel=2e-3)
    burnish("check", out)


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_5_text"])
def test_data_lowers_the_error_and_leaves_the_main_model_alone(family, data, out, tmp_path):
    drafter = Drafter(family, source := tmp_path / "source")
    name = f"{drafter.prefix}self_attn.o_proj.weight"
    x, weight = drafter.inputs_of("self_attn.o_proj"), tensors_of(source)[name]

    def run(method, *flags):
        command = ["compress", source, "-o", out, "--overwrite", "--scheme", "W4A16", *data]
        burnish(*command, "--method", method, *flags)
        burnish("convert", out, "-o", tmp_path / "dense", "--overwrite", "--to", "dense")
        return tensors_of(tmp_path / "dense")

    rounded, solved = run("rtn", "--mtp"), run("gptq", "--mtp")
    errors = [(x @ (tensors[name] - weight).T).norm() for tensors in (rounded, solved)]
    assert 0 < errors[1] < 0.9 * errors[0]
    for method in ("gptq", "awq", "refine", "distill"):
        without, with_mtp = run(method), run(method, "--mtp")
        assert torch.equal(without[name], weight)
        assert not torch.equal(with_mtp[name], weight)
        main = [key for key in without if not key.startswith(drafter.prefix)]
        peers.assert_same_tensors(*({key: x[key] for key in main} for x in (without, with_mtp)))


def test_the_flag_is_refused_where_it_cannot_work(tiny, data, out, tmp_path):
    flags = ["-o", out, "--mtp", *data]
    assert_refused("compress", tiny, *flags, "--scheme", "W4A16", naming=["--mtp", "llama"])
    tiny_of("glm4_moe").save_pretrained(plain := tmp_path / "plain")
    assert_refused("compress", plain, *flags, "--scheme", "W4A16", naming=["eh_proj"])
    Drafter("glm4_moe", source := tmp_path / "source")
    assert_refused("compress", source, *flags, "--fit", "5bits", naming=["--mtp", "--fit"])
    with_head = recipe_text(GPTQModifier={"scheme": "W8A8", "targets": ["Linear"]})
    assert_refused("compress", source, *flags, "--recipe", with_head, naming=["--mtp", "lm_head"])
    named = recipe_text(GPTQModifier={"scheme": "W8A8", "targets": ["re:.*2.self_attn.o_proj"]})
    assert_refused("compress", source, "-o", out, *data, "--recipe", named, naming=["--mtp"])
    assert burnish_json("compress", source, *flags, "--recipe", named)["quantized_layers"] == 1
