"""Builds tiny random models, and gets expected results from transformers and llm-compressor."""

import contextlib
import random

import torch
import transformers
import yaml
from compressed_tensors.quantization.quant_scheme import PRESET_SCHEMES
from product import LOGITS_TOOL, run, write_ids
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

CALIBRATED = ["FP8", "NVFP4"]
DATA_FREE = [name for name in PRESET_SCHEMES if name not in ("UNQUANTIZED", *CALIBRATED)]

VOCABULARY = 260
BOS, EOS = 256, 257

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role not in ['system', 'user', 'assistant'] %}{{ raise_exception('odd role') }}"
    "{% endif %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


SIZES = {"vocab_size": VOCABULARY, "bos_token_id": BOS, "eos_token_id": EOS}
SIZES |= {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 128, "intermediate_size": 256, "num_key_value_heads": 2}


def tiny_model(model_type="llama", **settings):
    lacking = ("intermediate_size", "num_key_value_heads") if model_type == "gpt2" else ()
    sizes = {key: value for key, value in SIZES.items() if key not in lacking}
    return random_model(transformers.AutoConfig.for_model(model_type, **(sizes | settings)))


def random_model(config, kind=transformers.AutoModelForCausalLM):
    """Norms and biases are random too, so that mistakes in them show."""
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        # Some norms store their gain minus one, so the noise is added to the initial value.
        mean = parameter.mean().detach() if is_gain else 0.0
        parameter.data.normal_(0.0, 0.3 if is_gain else 0.1).add_(mean)
    return model


def tiny_tokenizer():
    """Returns a byte-level tokenizer. Like Llama's, it puts a start token before plain text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>"])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    )


def random_rows(lengths, seed=0):
    generator = random.Random(seed)
    return [[generator.randrange(BOS) for _ in range(length)] for length in lengths]


def tensors_of(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def linear_weights(folder):
    return {name: x for name, x in tensors_of(folder).items() if name.endswith("proj.weight")}


def zeros_in(weight):
    return (weight == 0).double().mean().item()


def is_two_of_four(weight):
    return bool(((weight.reshape(-1, 4) != 0).sum(1) <= 2).all())


def assert_same_tensors(actual, expected):
    """Compares the tensors bit for bit, so that 0 and -0 differ."""
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        assert (tensor.dtype, tensor.shape) == (expected[name].dtype, expected[name].shape), name
        bits = (x.flatten().contiguous().view(torch.uint8) for x in (tensor, expected[name]))
        assert torch.equal(*bits), name


def load(folder, kind=transformers.AutoModelForCausalLM):
    """Loads a model with dequantized float32 weights. A missing or unexpected tensor fails."""
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    # The first call dequantizes the weights. It then fails if the format decodes them to bfloat16.
    with contextlib.suppress(RuntimeError):
        logits_of(model.eval(), [0])
    for parameter in model.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.float()
    return model


@torch.no_grad()
def logits_of(model, row):
    return model(torch.tensor([row])).logits[0]


def our_logits(folder, rows, scratch, ranks=1):
    (scratch / "logits").unlink(missing_ok=True)
    run(LOGITS_TOOL, folder, write_ids(scratch / "rows.jsonl", rows), scratch / "logits", ranks)
    return load_file(scratch / "logits")


def assert_same_logits(folder, rows, scratch, model=None, cached=True, ranks=1):
    """Checks Burnish's logits against transformers', in prefill and in decoding with a KV cache.

    The tolerance is 1e-4 of the largest logit.
    """
    ours = our_logits(folder, rows, scratch, ranks)
    model = model or load(folder)
    for i, row in enumerate(rows):
        expected = logits_of(model, row)
        tolerance = {"rtol": 0, "atol": 1e-4 * expected.abs().max().item()}
        torch.testing.assert_close(ours[f"prefill.{i}"], expected, **tolerance)
        if cached:
            torch.testing.assert_close(ours[f"decoded.{i}"], expected[len(row) // 2 :], **tolerance)


def assert_same_logits_but_for_flips(folder, scratch):
    """Compares the logits of a model with quantized activations, in which some samples may differ.

    The last bit of a sum can flip an activation's code, which changes that sample's logits. This is
    common for integers, because the most negative activation lies on a rounding tie. A real mistake
    changes every sample, so it is enough that over a quarter of the samples agree.
    """
    rows = random_rows([2] * 32)
    ours, model = our_logits(folder, rows, scratch), load(folder)
    errors = []
    for i, row in enumerate(rows):
        expected = logits_of(model, row)
        errors.append(((ours[f"prefill.{i}"] - expected).norm() / expected.norm()).item())
    assert sorted(errors)[len(rows) // 4] < 1e-4, errors


def scores(model, rows, reference=None):
    """Computes with transformers the figures that `burnish eval` should report."""

    def log_probabilities(source):
        return torch.cat([logits_of(source, row)[:-1] for row in rows]).double().log_softmax(-1)

    targets = torch.tensor([token for row in rows for token in row[1:]])
    q = log_probabilities(model)
    perplexity = torch.nn.functional.nll_loss(q, targets).exp().item()
    result = {"tokens": len(targets), "perplexity": perplexity}
    if reference is not None:
        p = log_probabilities(reference)
        result["kl"] = (p.exp() * (p - q)).sum(-1).mean().item()
        result["top1_agreement"] = (p.argmax(-1) == q.argmax(-1)).double().mean().item()
    return result


def recipe_text(**modifiers):
    return yaml.dump({"a_stage": {"a_modifiers": modifiers}}, sort_keys=False)


def with_byte_codes(scheme):
    """Returns flags for a preset such as W4A8 in llm-compressor's layout, one code per byte."""
    operands = {
        key: PRESET_SCHEMES[scheme][key].model_dump(
            mode="json", include={"num_bits", "type", "strategy", "group_size", "dynamic"}
        )
        for key in ("weights", "input_activations")
    }
    group = operands | {"targets": ["Linear"], "format": "int-quantized"}
    modifier = {"config_groups": {"all": group}, "ignore": ["lm_head"]}
    return ["--recipe", recipe_text(QuantizationModifier=modifier)]


def llm_compressor(source, output, scheme, rows=None, method="gptq"):
    """Quantizes with llm-compressor by `method`, or by round-to-nearest if there are no `rows`."""
    modifier = "GPTQModifier" if rows and method == "gptq" else "QuantizationModifier"
    recipe = recipe_text(**{modifier: {"scheme": scheme, "ignore": ["lm_head"]}})
    return run_recipe(source, output, recipe, rows)


def run_recipe(source, output, recipe, rows=None):
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.pipelines.cache import IntermediatesCache

    # llm-compressor's AWQ pins memory, which needs a GPU.
    IntermediatesCache.pin_memory = lambda *_: None
    data = {}
    if rows:
        columns = {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
        data = {"dataset": Dataset.from_dict(columns), "num_calibration_samples": len(rows)}
    oneshot(
        model=transformers.AutoModelForCausalLM.from_pretrained(source, dtype="auto"),
        processor=tiny_tokenizer(),
        recipe=recipe,
        output_dir=str(output),
        **data,
    )
    return output
