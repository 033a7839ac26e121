"""Models with no head or another head, and a tied table under either name."""

import json

import peers
import pytest
import torch
import transformers
import vision
from compressed_tensors.utils.match import match_name
from families import tiny_of
from peers import recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, write_ids
from safetensors.torch import save_file

BASE = transformers.AutoModel
CLASSIFIER = transformers.AutoModelForSequenceClassification
TAGGER = transformers.AutoModelForTokenClassification
ANSWERER = transformers.AutoModelForQuestionAnswering
HEAD, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
IDS = torch.tensor(peers.random_rows([24] * 16, seed=1))


def saved_as(kind, family, folder, **settings):
    if family in vision.SETTINGS:
        config = vision.tiny_config(family)
    else:
        config = tiny_of(family, **({"pad_token_id": 0} | settings)).config
    model = kind.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(0, 0.06)
    model.save_pretrained(folder)
    return model


def edit_config(folder, **settings):
    (folder / "config.json").write_text(json.dumps(config_of(folder) | settings))


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edit_tensors(folder, change):
    tensors = {name: value.clone() for name, value in tensors_of(folder).items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def findings_of(folder):
    report = json.loads(burnish("check", folder, "--json", check=False).stdout)
    return {(finding["code"], finding["severity"]) for finding in report["findings"]}


def faults_of(folder):
    return {code for code, severity in findings_of(folder) if severity == "fault"}


@torch.no_grad()
def error_of(folder, model, kind):
    loaded, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    actual, expected = (x.eval()(input_ids=IDS)[0] for x in (loaded, model))
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *((family, BASE) for family in ("llama", "gpt_neox", "opt", "gemma3_text", "gptj")),
        *((family, BASE) for family in vision.SETTINGS),
        *((family, CLASSIFIER) for family in ("qwen3", "qwen3_moe", "bloom", "gemma3")),
        ("qwen2", TAGGER),
        ("llama", ANSWERER),
        ("bloom", ANSWERER),
    ],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_a_model_with_no_language_head_is_compressed_and_sound(family, kind, ids, out, tmp_path):
    source = tmp_path / "source"
    model = saved_as(kind, family, source)
    flags = ["-o", out, "--overwrite", "--scheme", "W8A16", "--group-size", -1]
    for data in ([], ["--dataset", ids, "--method", "gptq"]):
        result = burnish("compress", source, *flags, *data, "--json")
        assert "no language model head" in result.stderr
        assert bool(json.loads(result.stdout)["similarity"]) == bool(data)
        assert not json.loads(result.stdout).get("evaluation")
        assert error_of(out, model, kind) < 0.05
    before, after = tensors_of(source), tensors_of(out)
    heads = [name for name in before if name.startswith(("score.", "classifier.", "qa_outputs."))]
    assert bool(heads) == (kind is not BASE)
    peers.assert_same_tensors({n: after[n] for n in heads}, {n: before[n] for n in heads})
    for folder in (source, out):
        assert not faults_of(folder)
        assert ("no-head", "note") in findings_of(folder)


@pytest.mark.parametrize(
    ("kind", "pooling"), [(CLASSIFIER, "mean"), (TAGGER, None), (BASE, None), (BASE, "mean")]
)
@torch.no_grad()
def test_the_similarity_is_that_of_the_results_in_transformers(kind, pooling, out, tmp_path):
    model = saved_as(kind, "qwen3", source := tmp_path / "source", num_labels=5, pad_token_id=259)
    if pooling:
        (source / "1_Pooling").mkdir()
        (source / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    ids = write_ids(tmp_path / "ids.jsonl", IDS.tolist())
    flags = ["--scheme", "W3A16", "--dataset", ids, "--eval-samples", len(IDS), "--tp", 2]
    flags += ["--method", "search", "--runtime", "none"]
    measured = burnish_json("compress", source, "-o", out, *flags)["similarity"]
    burnish("convert", out, "-o", tmp_path / "dense", "--to", "dense")
    models = model, kind.from_pretrained(tmp_path / "dense").eval()

    states = [each.base_model(input_ids=IDS)[0] for each in models]
    embeddings = [x.mean(1) if pooling else x[:, -1] for x in states]
    cosine = torch.cosine_similarity(*embeddings).mean().item()
    assert measured["rows"] == len(IDS)
    assert 1 - measured["embedding_cosine"] == pytest.approx(1 - cosine, rel=0.01)
    assert "Cosine" in next(out.glob("*.html")).read_text()
    if kind is BASE:
        assert measured["score_error"] is None
        return
    before, after = (each(input_ids=IDS).logits for each in models)
    error = ((after - before).norm() / before.norm()).item()
    assert measured["score_error"] == pytest.approx(error, rel=0.01)
    agreement = (after.argmax(-1) == before.argmax(-1)).float().mean().item()
    assert measured["label_agreement"] == pytest.approx(agreement, abs=0.003)


@pytest.fixture
def classifier(tmp_path):
    saved_as(CLASSIFIER, "llama", tmp_path / "classifier", tie_word_embeddings=True)
    return tmp_path / "classifier"


@pytest.mark.parametrize(
    "flags",
    [
        ["--scheme", "W8A16"],
        ["--scheme", "W8A8"],
        ["--scheme", "FP8"],
        ["--scheme", "W8A16", "--method", "awq"],
        ["--recipe", recipe_text(AutoRoundModifier={"scheme": "W8A16", "iters": 2})],
        ["--recipe", recipe_text(QuantizationModifier={"scheme": "FP8", "targets": ["Linear"]})],
        ["--recipe", recipe_text(QuIPModifier={"rotations": ["v"]}), "--runtime", "vllm"],
        ["--sparsity", "0.05"],
        ["--sparsity", "0.05", "--prune", "wanda"],
    ],
    ids=lambda flags: " ".join(map(str, flags))[:60],
)
def test_a_classifier_is_calibrated_and_pruned_with_data(flags, classifier, ids, out):
    burnish("compress", classifier, "-o", out, "--dataset", ids, *flags)
    assert torch.equal(tensors_of(out)["score.weight"], tensors_of(classifier)["score.weight"])
    assert not faults_of(out)
    if "QuIP" not in flags[1]:  # transformers does not load rotations.
        assert 0 < error_of(out, peers.load(classifier, CLASSIFIER), CLASSIFIER) < 0.2


def test_an_invalid_pooling_config_is_refused_before_any_work(classifier, ids, out):
    (classifier / "1_Pooling").mkdir()
    (classifier / "1_Pooling" / "config.json").write_text("{")
    flags = ["--scheme", "W4A16", "--dataset", ids, "--dry-run"]
    assert_refused("compress", classifier, "-o", out, *flags, naming=["1_Pooling"])


def test_what_needs_logits_is_refused_before_any_work(classifier, tiny, ids, out):
    compress = ["compress", classifier, "-o", out]
    training = ["-o", out, "--dataset", ids, "--steps", 1, "--config", out.with_name("train.yaml")]
    training[-1].write_text("sparsity: null\n")
    for command in (
        ["eval", classifier, "--dataset", ids],
        ["eval", tiny, "--reference", classifier, "--dataset", ids],
        ["generate", classifier, "--prompt", "Hello"],
        ["train", classifier, *training],
        ["train", tiny, "--teacher", classifier, *training],
        [*compress, "--scheme", "FP8"],
        [*compress, "--scheme", "FP8", "--dry-run"],
        [*compress, "--scheme", "W4A16", "--dataset", "self"],
        [*compress, "--scheme", "W4A16", "--dataset", ids, "--method", "distill"],
        [*compress, "--scheme", "W4A16", "--dataset", ids, "--max-kl", 1],
        [*compress, "--fit", "1MB", "--dataset", ids],
        [*compress, "--recipe", recipe_text(SpinQuantModifier={})],
    ):
        assert_refused(*command, naming=["no language model head"])
        assert not out.exists(), command


def test_a_reward_model_keeps_its_layers_of_any_name_dense(ids, out, tmp_path):
    saved_as(CLASSIFIER, "qwen2", source := tmp_path / "source")
    head = {"score.0.weight": torch.randn(128, 128), "value.weight": torch.randn(1, 128)}
    edit_tensors(source, lambda tensors: (tensors.pop("score.weight"), tensors.update(head)))
    edit_config(source, architectures=["Qwen2ForRewardModel"])
    burnish("compress", source, "-o", out, "--scheme", "W4A16", "--dataset", ids)
    peers.assert_same_tensors({name: tensors_of(out)[name] for name in head}, head)
    ignore = config_of(out)["quantization_config"]["ignore"]
    assert all(any(match_name(name, each) for each in ignore) for name in ("score.0", "value"))
    assert not faults_of(out)


def test_a_class_that_may_run_its_blocks_differently_is_not_run(classifier, ids, out):
    edit_config(classifier, architectures=["LlamaBidirectionalModel"])
    command = ["compress", classifier, "-o", out, "--scheme", "W4A16"]
    assert_refused(*command, "--dataset", ids, naming=["LlamaBidirectionalModel"])
    burnish(*command)


def test_a_lost_head_is_a_fault_unless_the_folder_shows_an_embedding_model(classifier, out):
    edit_tensors(classifier, lambda tensors: tensors.pop("score.weight"))
    assert ("missing-tensor", "warning") in findings_of(classifier)

    edit_config(classifier, architectures=["LlamaForCausalLM"], tie_word_embeddings=False)
    assert faults_of(classifier) == {"missing-tensor"}
    log = burnish("compress", classifier, "-o", out, "--scheme", "FP8_DYNAMIC").stderr
    assert "The model has no head" in log
    assert "The source has a fault" in log

    (classifier / "modules.json").write_text("[]")
    assert not faults_of(classifier)
    (classifier / "modules.json").unlink()
    edit_tensors(
        classifier, lambda x: x.update({n.removeprefix("model."): x.pop(n) for n in list(x)})
    )
    assert not faults_of(classifier)
    assert ("no-head", "note") in findings_of(classifier)


@pytest.mark.parametrize(
    ("family", "embedding"),
    [("llama", EMBEDDING), ("bloom", "transformer.word_embeddings.weight"), ("cohere", EMBEDDING)],
)
def test_a_table_stored_only_as_the_head_is_written_as_the_embedding(
    family, embedding, rows, out, tmp_path
):
    model = tiny_of(family, tie_word_embeddings=True)
    model.save_pretrained(source := tmp_path / "source")
    edit_tensors(source, lambda tensors: tensors.update({HEAD: tensors.pop(embedding)}))
    assert faults_of(source) == {"tied-head-only"}
    burnish("check", source, "--fix", "-o", tmp_path / "fixed")
    burnish("compress", source, "-o", out, "--scheme", "W8A16")
    for folder in (tmp_path / "fixed", out):
        assert torch.equal(tensors_of(folder)[embedding], tensors_of(source)[HEAD])
        assert (HEAD in tensors_of(folder)) == (family == "cohere")
        assert error_of(folder, model, transformers.AutoModelForCausalLM) < 0.05
        assert not faults_of(folder)
    if family != "cohere":
        peers.assert_same_logits(source, rows[:1], tmp_path, model)


@pytest.mark.parametrize("family", ["llama", "cohere"])
def test_tied_tables_that_differ_are_untied(family, out, tmp_path):
    model = tiny_of(family, tie_word_embeddings=False)
    model.save_pretrained(source := tmp_path / "source")
    edit_config(source, tie_word_embeddings=True)
    assert "unties" in burnish("compress", source, "-o", out, "--scheme", "W8A16").stderr
    assert config_of(out)["tie_word_embeddings"] is False
    assert error_of(out, model, transformers.AutoModelForCausalLM) < 0.05
    assert not faults_of(out)


def test_a_head_that_only_the_text_config_ties_is_tied_at_the_top_too(out, tmp_path):
    model, _ = vision.save_tiny("idefics3", source := tmp_path / "source")
    table = model.get_input_embeddings().weight.data
    model.lm_head.weight.data.copy_(table)
    model.config.text_config.tie_word_embeddings = True
    model.save_pretrained(source)
    assert burnish_json("compress", source, "-o", out, "--scheme", "W8A16")["quantized_layers"]
    assert HEAD not in tensors_of(out)
    assert error_of(out, model, transformers.AutoModelForImageTextToText) < 0.05
