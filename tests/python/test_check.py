"""`check`, on sound checkpoints with damage planted in them.

test_schemes.py holds it to llm-compressor's outputs, and test_vllm.py to vLLM's own choices.
"""

import functools
import json
import re
import shutil

import peers
import pytest
import torch
from peers import assert_same_tensors, tensors_of
from product import ROOT, assert_refused, burnish, burnish_json, write_checkpoint, write_ids
from safetensors.torch import load_file, save_file

BLOCK = "model.layers.1"
Q, K, V, OUT = (f"{BLOCK}.self_attn.{letter}_proj" for letter in "qkvo")
UP, DOWN = f"{BLOCK}.mlp.up_proj", f"{BLOCK}.mlp.down_proj"
EMBEDDING = "model.embed_tokens.weight"
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}

FLAGS = {
    "bytes": [*peers.with_byte_codes("W4A8"), "--runtime", "transformers"],
    "mixed": ["--scheme", "W4A16", "--method", "rtn", "--layer-scheme", "re:.*mlp=W8A16"],
    "partial": ["--scheme", "W4A16", "--method", "rtn", "--ignore", "re:.*o_proj"],
    "pruned": ["--sparsity", "2:4", "--prune", "magnitude"],
    "bitmask": ["--sparsity", "2:4", "--prune", "magnitude", "--sparse-format", "sparse-bitmask"],
}


@pytest.fixture(scope="module")
def sound(tiny, tmp_path_factory):
    """Gives the folder of a sound checkpoint, by its scheme or by a name of this file's."""
    root = tmp_path_factory.mktemp("sound")
    data = ["--dataset", write_ids(root / "ids.jsonl", peers.random_rows([16] * 2))]

    @functools.cache
    def make(name):
        if name == "dense":
            return tiny
        if name in ("awq", "gptq"):
            half = Model(shutil.copytree(make("partial"), root / f"half-{name}"))
            half.change(lambda x: x.half() if x.is_floating_point() else x, "")
            burnish("convert", half.save(), "-o", root / name, "--to", name)
        elif name == "mixtral":
            peers.tiny_model(name, num_local_experts=2).save_pretrained(root / "experts")
            burnish("compress", root / "experts", "-o", root / name, "--scheme", "W4A16")
        else:
            flags = FLAGS.get(name, ["--scheme", name, "--method", "rtn"])
            if name in peers.CALIBRATED:
                flags = [*flags, *data, "--eval-samples", 0]
            burnish("compress", tiny, "-o", root / name, *flags)
        return root / name

    return make


class Model:
    """A checkpoint to damage. Its tensors and config are written back by `save`."""

    def __init__(self, folder, sound=None):
        self.folder, self.sound = folder, sound
        self.tensors = {name: x.clone() for name, x in tensors_of(folder).items()}
        self.config = json.loads((folder / "config.json").read_text())
        self.section = self.config.get("quantization_config") or {}
        self.group = self.section.get("config_groups", {}).get("group_0", {})

    def save(self):
        save_file(self.tensors, self.folder / "model.safetensors")
        (self.folder / "config.json").write_text(json.dumps(self.config))
        return self.folder

    def change(self, edit, ending):
        for name in [name for name in self.tensors if name.endswith(ending)]:
            self.tensors[name] = edit(self.tensors[name]).contiguous()

    def poke(self, name, value, count=1):
        x = self.tensors[name]
        (x.view(torch.uint8) if x.dtype == torch.float8_e4m3fn else x).view(-1)[-count:] = value

    def drop(self, part):
        self.tensors = {name: x for name, x in self.tensors.items() if part not in name}

    def graft(self, module, scheme):
        self.drop(f"{module}.")
        theirs = tensors_of(self.sound(scheme)).items()
        self.tensors |= {name: x for name, x in theirs if name.startswith(f"{module}.")}

    def without_family(self):
        self.config["model_type"] = "unheard-of"
        return self


def check(folder, *flags):
    result = burnish("check", folder, *flags, "--json", check=False)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if (report["repaired"] or report)["sound"] else 1)
    return report


def codes(report, severity="fault"):
    return {finding["code"] for finding in report["findings"] if finding["severity"] == severity}


def shard(folder):
    tensors = load_file(folder / "model.safetensors")
    places = {name: SHARDS[BLOCK in name] for name in tensors}
    for file in SHARDS:
        save_file({name: tensors[name] for name in places if places[name] == file}, folder / file)
    (folder / "model.safetensors").unlink()
    (folder / "burnish.json").unlink()
    total = sum(x.nbytes for x in tensors.values())
    (folder / INDEX).write_text(
        json.dumps({"metadata": {"total_size": total}, "weight_map": places})
    )


def edit_json(path, edit):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


def edit_shard(path, edit):
    tensors = {name: x.clone() for name, x in load_file(path).items()}
    edit(tensors)
    save_file(tensors, path)


def pad_words(m):
    """Ten 3-bit codes to a word, as compressed-tensors 0.17 wrote them."""

    def repack(words):
        bits = ((words.long()[..., None] >> torch.arange(32)) & 1).flatten(1)
        bits = torch.nn.functional.pad(bits, (0, -bits.shape[1] % 30)).unflatten(1, (-1, 30))
        return (bits << torch.arange(30)).sum(-1).int()

    m.change(repack, "weight_packed")
    m.section["version"] = "0.17.1"


def leave_k_dense(m):
    m.graft(K, "dense")
    m.section["ignore"].append(K)


def give_v_another_scheme(m):
    m.graft(V, "W8A16")
    eight = m.group["weights"] | {"num_bits": 8}
    m.section["config_groups"]["group_1"] = m.group | {"targets": [V], "weights": eight}


def lose_a_middle_norm(m):
    for name in [name for name in m.without_family().tensors if name.startswith(BLOCK)]:
        m.tensors[name.replace(BLOCK, "model.layers.2")] = m.tensors[name].clone()
    m.config["num_hidden_layers"] = 3
    m.drop(f"{BLOCK}.input_layernorm")


def declare(m, **entry):
    sparsity = {"format": "dense", "targets": ["Linear"], "ignore": ["lm_head"]} | entry
    section = m.section | {"quant_method": "compressed-tensors", "sparsity_config": sparsity}
    m.config["quantization_config"] = section


def fill_in_a_four(m):
    declare(m, sparsity_structure="2:4")
    m.poke(f"{UP}.weight", 0.5, count=3)


def scatter(m):
    m.tensors[f"{DOWN}.weight_g_idx"] = torch.arange(256).int() % 2


def tie(m):
    m.config["tie_word_embeddings"] = True


def add(name, tensor):
    return lambda m: m.tensors.update({name: tensor})


# The checkpoint, the damage, the code of the one fault that it gives, and a subject of that.
# fmt: off
BEYOND_REPAIR = {
    "lost scale": ("W4A16", lambda m: m.drop(f"{Q}.weight_scale"), "missing-tensor", Q),
    "lost codes": ("W4A16", lambda m: m.drop(f"{Q}.weight_packed"), "missing-tensor", Q),
    "lost FP8 scale": ("FP8", lambda m: m.drop(f"{Q}.weight_scale"), "missing-tensor", Q),
    "lost zero points": ("W4A16_ASYM", lambda m: m.drop(f"{Q}.weight_zero"), "missing-tensor", Q),
    "lost global scale": ("NVFP4", lambda m: m.drop(f"{Q}.weight_global"), "missing-tensor", Q),
    "lost input scale": ("FP8", lambda m: m.drop(f"{Q}.input_scale"), "missing-tensor", Q),
    "lost norm": ("W4A16", lambda m: m.drop("model.norm"), "missing-tensor", "model.norm"),
    "lost expert": ("mixtral", lambda m: m.drop("experts.1."), "missing-tensor", "experts.1"),
    "lost AWQ scales": ("awq", lambda m: m.drop(f"{UP}.scales"), "missing-tensor", UP),
    "lost GPTQ codes": ("gptq", lambda m: m.drop(f"{UP}.qweight"), "missing-tensor", UP),
    "lost cache scales": ("FP8", lambda m: m.section.update(kv_cache_scheme=FP8_CACHE),
                          "missing-tensor", "k_scale"),
    "lost cache, no family": (
        "FP8", lambda m: m.without_family().section.update(kv_cache_scheme=FP8_CACHE),
        "missing-tensor", "k_scale"),
    "lost block, no family": ("W4A16", lambda m: m.without_family().drop(BLOCK),
                              "missing-tensor", BLOCK),
    "lost norm, no family": ("W4A16", lose_a_middle_norm, "missing-tensor", "input_layernorm"),
    "codes cast": ("FP8", lambda m: m.change(torch.Tensor.half, f"{Q}.weight"), "wrong-type", Q),
    "scales turned": ("W4A16", lambda m: m.change(torch.t, f"{DOWN}.weight_scale"),
                      "wrong-shape", DOWN),
    "other group size": ("W4A16", lambda m: m.group["weights"].update(group_size=64),
                         "wrong-shape", Q),
    "other bits": ("W4A16", lambda m: m.group["weights"].update(num_bits=8), "wrong-shape", Q),
    "other vocabulary": ("W4A16", lambda m: m.config.update(vocab_size=300),
                         "wrong-shape", EMBEDDING),
    "stated shape": ("W4A16", lambda m: m.poke(f"{Q}.weight_shape", 100), "inconsistent-layer", Q),
    "called symmetric": ("W4A16_ASYM", lambda m: m.group["weights"].update(symmetric=True),
                         "inconsistent-layer", Q),
    "other GPTQ version": ("gptq", lambda m: m.section.update(checkpoint_format="gptq_v2"),
                           "inconsistent-layer", Q),
    "dense twin": ("W4A16", add(f"{Q}.weight", torch.ones(128, 128)), "inconsistent-layer", Q),
    "bitmask": ("bitmask", lambda m: m.poke(f"{Q}.bitmask", 255), "inconsistent-layer", Q),
    "lost section": ("W4A16", lambda m: m.config.pop("quantization_config"),
                     "undescribed-layer", Q),
    "denied bias": ("W4A16", add(f"{Q}.bias", torch.ones(128)), "unused-tensor", Q),
    "fewer blocks": ("W4A16", lambda m: m.config.update(num_hidden_layers=1), "extra-block", BLOCK),
    "strategy": ("W4A16", lambda m: m.group["weights"].update(strategy="rows"), "bad-config", ""),
    "width": ("W4A16", lambda m: m.config.update(hidden_size="wide"), "bad-config", ""),
    "NaN scale": ("W4A16", lambda m: m.poke(f"{Q}.weight_scale", torch.nan), "non-finite", Q),
    "infinite weight": ("dense", lambda m: m.poke(EMBEDDING, torch.inf), "non-finite", EMBEDDING),
    "NaN FP8 code": ("FP8", lambda m: m.poke(f"{Q}.weight", 0x7F), "non-finite", Q),
    "NaN exponent": ("MXFP4", lambda m: m.poke(f"{Q}.weight_scale", 255), "non-finite", Q),
    "zero scale": ("W4A16", lambda m: m.poke(f"{Q}.weight_scale", 0), "bad-scale", Q),
    "zero input scale": ("FP8", lambda m: m.poke(f"{OUT}.input_scale", 0), "bad-scale", OUT),
    "negative scale": ("gptq", lambda m: m.poke(f"{Q}.scales", -0.01), "bad-scale", Q),
    "negative FP8 scale": ("NVFP4", lambda m: m.poke(f"{Q}.weight_scale", 0xB8), "bad-scale", Q),
    "huge scale": ("W4A16", lambda m: m.poke(f"{Q}.weight_scale", 1e30), "bad-scale", Q),
    "wide code": ("bytes", lambda m: m.poke(f"{Q}.weight", 8), "bad-codes", Q),
    "blank codes": ("FP8", lambda m: m.change(torch.zeros_like, f"{Q}.weight"), "unwritten", Q),
    "blank norm": ("dense", lambda m: m.change(torch.zeros_like, "l.norm.weight"), "unwritten", ""),
    "blank page": ("W4A16", lambda m: m.poke(f"{UP}.weight_packed", 0, 1024), "unwritten", UP),
    "g_idx": ("W4A16", scatter, "scattered-groups", DOWN),
}
# The weights of the repaired copy are those of the damaged one.
REPAIRABLE = {
    "head not ignored": ("W4A16", lambda m: m.section.update(ignore=[]),
                         "dense-not-ignored", "lm_head"),
    "draft not ignored": ("W4A16", add("mtp.fc.weight", torch.ones(8, 8)),
                          "dense-not-ignored", "mtp.fc"),
    "not ignored, no family": ("W4A16", lambda m: m.without_family().graft(OUT, "dense"),
                               "dense-not-ignored", OUT),
    "ignored": ("W4A16", lambda m: m.section["ignore"].append("re:.*down_proj"),
                "quantized-but-ignored", DOWN),
    "ignored in AWQ": ("awq", lambda m: m.section["modules_to_not_convert"].append(DOWN),
                       "quantized-but-ignored", DOWN),
    "overlap": ("mixed", lambda m: m.group.update(targets=["re:.*"]), "ambiguous-targets", DOWN),
    "half ignored": ("W4A16", leave_k_dense, "fused-schemes", K),
    "two schemes": ("W4A16", give_v_another_scheme, "fused-schemes", V),
    "input scales": ("NVFP4", lambda m: m.change(lambda x: 2 * x, f"{K}.input_global_scale"),
                     "fused-input-scales", K),
    "unknown key": ("W4A16", lambda m: m.group["weights"].update(damping=1),
                    "refused-key", "damping"),
    "actorder": ("W4A16", lambda m: m.group["weights"].update(actorder="group"),
                 "refused-key", "actorder"),
    "status": ("W4A16", lambda m: m.section.update(quantization_status="frozen"),
               "wrong-status", ""),
    "stray scale": ("W8A8", add(f"{Q}.input_scale", torch.ones(1)), "stray-scale", Q),
    "padded": ("W3A16", pad_words, "padded-packing", Q),
    "false tie": ("W4A16", tie, "tied-head-differs", "lm_head"),
    "not 2:4": ("pruned", fill_in_a_four, "sparsity", UP),
    "not so sparse": ("pruned", lambda m: declare(m, global_sparsity=0.6), "sparsity", "global"),
}
# These are given the folder, in two shards.
FILES = {
    "truncated": (lambda f: (f / SHARDS[1]).write_bytes((f / SHARDS[1]).read_bytes()[:-9]),
                  "damaged-file", SHARDS[1]),
    "lost shard": (lambda f: (f / SHARDS[0]).unlink(), "missing-file", SHARDS[0]),
    "lost config": (lambda f: (f / "config.json").unlink(), "missing-file", "config.json"),
    "cut config": (lambda f: (f / "config.json").write_text("{"), "bad-config", "config.json"),
    "vast config": (lambda f: edit_json(f / "config.json", lambda x: x.update(a=[0] * 10**6)),
                    "bad-config", "config.json"),
    "unfinished": (lambda f: (f / "config.json").rename(f / "burnish.json"), "unfinished", ""),
    "twice": (lambda f: edit_shard(f / SHARDS[1], lambda t: t.update({EMBEDDING: torch.ones(1)})),
              "duplicate-tensor", EMBEDDING),
    "lost index": (lambda f: (f / INDEX).unlink(), "bad-index", INDEX),
    "wrong shard": (lambda f: edit_json(
        f / INDEX, lambda x: x["weight_map"].update({EMBEDDING: SHARDS[1]})), "bad-index", "embed"),
    "unlisted": (lambda f: edit_json(f / INDEX, lambda x: x["weight_map"].pop(EMBEDDING)),
                 "bad-index", EMBEDDING),
    "rival": (lambda f: save_file(tensors_of(f), f / "model.safetensors"),
              "stray-weights", SHARDS[0]),
    "cut tokenizer": (lambda f: (f / "tokenizer.json").write_text('{"model'),
                      "bad-side-file", "tokenizer.json"),
    "pointer": (lambda f: (f / "tokenizer.model").write_text("version https://git-lfs.github.com"),
                "bad-side-file", "tokenizer.model"),
    "empty template": (lambda f: (f / "chat_template.jinja").write_text(""),
                       "bad-side-file", "chat_template.jinja"),
    "other tokenizer": (lambda f: edit_json(
        f / "tokenizer.json", lambda x: x["model"]["vocab"].update(far=260)), "vocabulary", ""),
}
# fmt: on


@pytest.fixture
def copy(sound, tmp_path):
    return lambda name: Model(shutil.copytree(sound(name), tmp_path / name), sound)


def the_fault(report, code, subject):
    assert codes(report) == {code}, report["findings"]
    found = [finding for finding in report["findings"] if finding["code"] == code]
    assert any(subject in name for finding in found for name in finding["subjects"]), found
    return found[0]


def test_a_hidden_file_beside_the_only_weights_is_passed_over(tiny, tmp_path):
    copied = shutil.copytree(tiny, tmp_path / "copied")
    (copied / "model.safetensors").rename(copied / "gptq_model.safetensors")
    (copied / "._gptq_model.safetensors").write_bytes(b"Mac OS X")
    assert check(copied)["sound"]
    burnish("diff", tiny, copied)


def test_the_checkpoints_to_damage_are_sound(sound):
    for name in {case[0] for case in (BEYOND_REPAIR | REPAIRABLE).values()}:
        assert check(sound(name))["sound"], name


@pytest.mark.parametrize("case", BEYOND_REPAIR)
def test_lost_or_damaged_weights_are_found_and_never_copied(case, copy, out):
    name, damage, code, subject = BEYOND_REPAIR[case]
    damage(model := copy(name))
    assert the_fault(check(model.save(), "--fix", "-o", out), code, subject)["repair"] is None
    assert not out.exists()


@pytest.mark.parametrize("case", REPAIRABLE)
def test_a_repair_keeps_the_weights_and_leaves_the_source(case, copy, out):
    name, damage, code, subject = REPAIRABLE[case]
    damage(model := copy(name))
    before = {path.name: path.read_bytes() for path in model.save().iterdir()}
    report = check(model.folder, "--fix", "-o", out, "--gpu", "H100")
    if code == "sparsity":
        report["findings"] = [x for x in report["findings"] if x["code"] != "vllm-refuses"]
    assert the_fault(report, code, subject)["cost"]
    assert report["repaired"]["vllm"]["loads"] is True
    assert before == {path.name: path.read_bytes() for path in model.folder.iterdir()}
    if code == "fused-schemes":
        assert not burnish_json("diff", model.folder, out, "--decoded")["tensors"]
        assert f"{Q}.weight" in tensors_of(out)
    elif code in ("padded-packing", "stray-scale", "fused-input-scales"):
        assert_same_tensors(tensors_of(out), tensors_of(model.sound(name)))
    else:
        assert_same_tensors(tensors_of(out), model.tensors)


@pytest.mark.parametrize("case", FILES)
def test_damaged_files_are_found(case, copy, sound, out):
    damage, code, subject = FILES[case]
    shard(folder := copy("W4A16").folder)
    assert check(folder)["findings"] == []
    damage(folder)
    report = check(folder, "--fix", "-o", out)
    assert out.exists() == bool(the_fault(report, code, subject)["repair"])
    if out.exists():
        assert report["repaired"]["findings"] == []
        assert_same_tensors(tensors_of(out), tensors_of(sound("W4A16")))


def test_all_faults_are_listed_and_like_ones_are_counted(copy):
    model = copy("W4A16")
    model.drop("mlp.up_proj.weight_scale")
    model.drop("model.norm")
    model.poke(EMBEDDING, torch.nan)
    model.change(torch.neg, "o_proj.weight_scale")
    (model.save() / "generation_config.json").write_text("")
    found = sorted((x["code"], len(x["subjects"])) for x in check(model.folder)["findings"])
    assert found == [
        ("bad-scale", 2),
        ("bad-side-file", 1),
        ("missing-tensor", 1),
        ("missing-tensor", 2),
        ("non-finite", 1),
    ]
    text = burnish("check", model.folder, check=False).stdout
    assert "fault [bad-scale], 2 times" in text
    assert "NOT SOUND: 5 faults" in text


def test_a_shared_global_scale_costs_what_is_said(copy, out):
    model = copy("NVFP4A16")
    model.change(lambda x: 1.37 * x, f"{K}.weight_global_scale")
    fault = the_fault(check(model.save(), "--fix", "-o", out), "fused-global-scales", K)
    mended = tensors_of(out)
    assert len({mended[f"{name}.weight_global_scale"].item() for name in (Q, K, V)}) == 1
    before, after = (peers.load(x).get_parameter(f"{K}.weight") for x in (model.folder, out))
    error = 100 * ((before - after).norm() / before.norm()).item()
    assert error < 100 / 16  # Half a step of E4M3.
    assert float(re.search(r"([\d.]+)%", fault["cost"])[1]) == pytest.approx(error, rel=0.05)


def test_transformers_loads_a_copy_whose_lists_were_rewritten(copy, sound, out):
    model = copy("partial")
    model.section["ignore"] = [DOWN]
    assert codes(check(model.save(), "--fix", "-o", out)) == {
        "dense-not-ignored",
        "quantized-but-ignored",
    }
    assert torch.equal(*(peers.logits_of(peers.load(x), [1, 2]) for x in (out, sound("partial"))))


def test_a_quantized_router_is_decoded(sound, out, tmp_path):
    source = sound("mixtral").with_name("experts")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        peers.recipe_text(QuantizationModifier={"scheme": "W8A16", "targets": ["re:.*gate$"]})
    )
    burnish("compress", source, "-o", tmp_path / "all", "--recipe", recipe, "--runtime", "none")
    assert "quantized-router" in codes(check(tmp_path / "all", "--fix", "-o", out), "warning")
    assert f"{BLOCK}.block_sparse_moe.gate.weight" in tensors_of(out)
    assert burnish_json("diff", tmp_path / "all", out, "--decoded")["same"]


def test_a_fault_with_no_repair_remains_in_the_copy(copy, out):
    tie(model := copy("W4A16"))
    (model.save() / "tokenizer_config.json").write_text("{")
    assert codes(check(model.folder, "--fix", "-o", out)["repaired"]) == {"bad-side-file"}
    assert json.loads((out / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize(
    ("lost", "severity"), [("tokenizer.json", "warning"), ("chat_template.jinja", "note")]
)
def test_a_lost_part_of_the_tokenizer_is_named(lost, severity, copy):
    folder = copy("W4A16").save()
    for name in (lost, "burnish.json"):  # Another tool's output has no list of its files.
        (folder / name).unlink()
    found = [(each["severity"], each["subjects"]) for each in check(folder)["findings"]]
    assert found == [(severity, [lost])]


def test_a_template_may_be_in_the_tokenizers_config(copy):
    folder = copy("W4A16").save()
    for name in ("chat_template.jinja", "burnish.json"):
        (folder / name).unlink()
    edit_json(folder / "tokenizer_config.json", lambda x: x.update(chat_template="{{ messages }}"))
    assert not check(folder)["findings"]
    (folder / "tokenizer_config.json").write_text('{"chat_template": "{{ mess')
    assert [each["code"] for each in check(folder)["findings"]] == ["bad-side-file"]


def test_a_vocabulary_without_its_merges_is_no_tokenizer(copy):
    folder = copy("W4A16").save()
    (folder / "burnish.json").unlink()
    (folder / "tokenizer.json").rename(folder / "vocab.json")
    assert codes(check(folder), "warning") == {"missing-side-file"}
    (folder / "merges.txt").write_text("a b\n")
    assert not check(folder)["findings"]


def test_a_mistyped_architecture_is_named_and_not_promised_to_load(copy):
    folder = copy("W4A16").save()
    edit_json(folder / "config.json", lambda x: x.update(architectures=["LlamaForCasualLM"]))
    text = burnish("check", folder, "--gpu", "H100").stdout
    assert "LlamaForCasualLM" in text
    assert "It is unknown whether vLLM loads" in text
    assert check(folder, "--gpu", "H100")["vllm"]["loads"] is None


def test_each_layer_of_a_fused_set_counts_as_slow(sound):
    report = check(sound("FP8_DYNAMIC"), "--gpu", "A100")
    (slow,) = report["findings"]
    assert len(slow["subjects"]) == sum(report["encodings"].values())


def test_what_does_no_harm_is_no_fault(copy, out):
    tie(model := copy("W4A16"))
    model.tensors["lm_head.weight"] = model.tensors[EMBEDDING].clone()
    model.tensors["mask"] = torch.full((2,), -torch.inf)
    model.change(lambda x: x * (-1) ** torch.arange(len(x))[:, None], "weight_scale")  # AutoRound.
    model.group["weights"]["zp_dtype"] = None
    for path in [*model.save().glob("tokenizer*"), model.folder / "generation_config.json"]:
        path.unlink()
    report = check(model.folder, "--fix", "-o", out)
    assert report["sound"]
    notes = {"missing-side-file", "refused-key", "tied-head-repeated", "unused-tensor"}
    assert codes(report, "note") == notes
    assert codes(report["repaired"], "note") == {"missing-side-file", "unused-tensor"}


@pytest.mark.parametrize("name", ["bytes", "bitmask"])
def test_what_only_vllm_refuses_is_a_fault_only_for_vllm(name, sound, out):
    assert codes(check(sound(name)), "warning") - {"transformers-limit"} == {"vllm-refuses"}
    report = check(sound(name), "--gpu", "H100", "--fix", "-o", out)
    assert (codes(report), report["repaired"]["vllm"]["loads"]) == ({"vllm-refuses"}, True)
    assert not burnish_json("diff", sound(name), out, "--decoded")["tensors"]


@pytest.mark.parametrize(
    ("name", "flags", "answer"),
    [
        ("W4A16", ["--gpu", "NVIDIA A100-SXM4-80GB"], {"Marlin": 14}),
        ("W4A16", ["--gpu", "h100"], {"Machete": 14}),
        ("FP8", ["--gpu", "GeForce RTX4090", "--tp", 4], {"CUTLASS": 14}),
        ("NVFP4", ["--gpu", "sm_100"], {"FlashInfer": 14}),
        ("W8A8", ["--gpu", "B200"], "--scheme FP8_DYNAMIC"),
        ("MXFP4", ["--gpu", "7.5"], "--scheme NVFP4A16"),
        ("W4AFP8", ["--gpu", "L4"], "only on compute capability 9.0"),
        ("W4A16", ["--tp", 2], "--scheme W4A16 --group-size 64"),
        ("W8A8", ["--tp", 3], "are 1, 2, 4"),
    ],
)
def test_vllms_kernel_is_named_or_else_what_would_suit(name, flags, answer, sound):
    report = check(sound(name), *flags)
    if isinstance(answer, dict):
        assert (report["vllm"]["loads"], report["vllm"]["kernels"]) == (True, answer)
    else:
        assert not report["vllm"]["loads"]
        assert answer in the_fault(report, "vllm-refuses", "")["message"]


def test_a_gpu_without_the_schemes_arithmetic_gets_a_warning(sound):
    (finding,) = check(sound("FP8"), "--gpu", "A100")["findings"]
    assert (finding["code"], finding["severity"]) == ("vllm-slow", "warning")
    assert "--scheme W8A8" in finding["message"]


def test_another_tools_nvfp4_is_mended_too(out, tmp_path):
    tensors = {}
    for name, scale in (("gate_proj", 0.25), ("up_proj", 0.5)):
        tensors[f"{name}.weight"] = torch.arange(64, dtype=torch.uint8).reshape(8, 8)
        tensors[f"{name}.weight_scale"] = torch.full((8, 1), 3.0).to(torch.float8_e4m3fn)
        tensors[f"{name}.weight_scale_2"] = torch.tensor(scale)
        tensors[f"{name}.input_scale"] = torch.tensor(1.0)
    section = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    source = write_checkpoint(tmp_path / "source", tensors, section)
    the_fault(check(source, "--fix", "-o", out), "fused-global-scales", "gate_proj")
    assert burnish_json("diff", source, out, "--decoded")["same"]  # Halving is exact.


def test_bad_arguments_are_refused(tiny, tmp_path):
    assert_refused("check", tiny, "--gpu", "H1000", naming=["H1000", "nearest is H100"])
    assert_refused("check", tiny, "--tp", 0, naming=["--tp"])
    assert_refused("check", tiny, "--fix", naming=["--output"])
    assert_refused("check", tiny, "--fix", "-o", tiny, naming=["never changed"])
    assert_refused(
        "check", tiny, "--fix", "-o", write_ids(tmp_path / "file", []), naming=["is a file"]
    )
    assert_refused("check", tmp_path, naming=[tmp_path, "safetensors"])


def test_the_docs_list_every_code():
    source = ROOT / "src" / "burnish"
    codes = re.findall(r'\("([a-z-]+)"', (source / "check" / "rules.h").read_text())
    for path in (source / "runtimes").glob("*.cpp"):
        codes += re.findall(r'\{"([a-z-]+)", [^}]*Severity::', path.read_text())
    listed = re.findall(
        r"^\| `([a-z-]+)` \| (?:fault|warning|note)", (ROOT / "docs" / "check.md").read_text(), re.M
    )
    assert sorted(listed) == sorted(codes)
