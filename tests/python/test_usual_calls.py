"""Embedding models, rerankers, Whisper and T5 work through the calls that their users make.

compressed-tensors decodes a model in a hook on its outermost module. sentence-transformers calls
that module's `forward` directly, and `generate` first runs only the encoder, so neither fires it.
"""

import json

import numpy as np
import peers
import pytest
import torch
import transformers
from packaging.version import Version
from product import burnish

sentence_transformers = pytest.importorskip("sentence_transformers")

TEXTS = ["A cat sits on the mat.", "Shares fell."]
WIDTH = 128
GREEDY = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
# Earlier releases decode only after initialising the model, and leave NVFP4 in bfloat16.
DECODES_WHILE_LOADING = Version(transformers.__version__) >= Version("5.27")


def save(kind, config, folder):
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    tokenizer = peers.tiny_tokenizer()
    tokenizer.pad_token, tokenizer.chat_template = "</s>", None
    tokenizer.save_pretrained(folder)


def bert_config():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 256, "num_attention_heads": 4}
    return transformers.BertConfig(
        vocab_size=peers.VOCABULARY,
        num_hidden_layers=1,
        num_labels=1,
        initializer_range=0.1,
        **sizes,
    )


def save_embedder(folder):
    """With Pooling and Dense modules, which have folders of their own."""
    from sentence_transformers.sentence_transformer import modules

    encoder = folder.with_name("encoder")
    save(transformers.BertModel, bert_config(), encoder)
    parts = [modules.Transformer(str(encoder)), modules.Pooling(WIDTH), modules.Dense(WIDTH, 16)]
    sentence_transformers.SentenceTransformer(modules=parts).save(
        str(folder), create_model_card=False
    )


def embed(folder):
    embeddings = sentence_transformers.SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    assert embeddings.shape == (2, 16)
    return embeddings


def save_reranker(folder):
    save(transformers.BertForSequenceClassification, bert_config(), folder)


def rerank(folder):
    model = sentence_transformers.CrossEncoder(str(folder), device="cpu")
    pairs = [("Where is the cat?", text) for text in TEXTS]
    return model.predict(pairs, activation_fn=torch.nn.Identity())


def save_t5(folder):
    sizes = {"d_model": WIDTH, "d_ff": 256, "d_kv": 32, "num_heads": 4, "num_layers": 1}
    config = transformers.T5Config(vocab_size=peers.VOCABULARY, decoder_start_token_id=0, **sizes)
    save(transformers.T5ForConditionalGeneration, config, folder)


def translate(folder):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    return model.generate(torch.tensor(peers.random_rows([8])), **GREEDY).logits[0].numpy()


def save_whisper(folder):
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 256}
    both = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    tokens = {f"{name}_token_id": peers.EOS for name in ("pad", "bos", "eos")}
    config = transformers.WhisperConfig(
        vocab_size=peers.VOCABULARY,
        d_model=WIDTH,
        max_source_positions=16,
        init_std=0.1,
        decoder_start_token_id=peers.BOS,
        begin_suppress_tokens=None,
        **both,
        **tokens,
    )
    save(transformers.WhisperForConditionalGeneration, config, folder)


def transcribe(folder):
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    features = torch.randn(1, 80, 32, generator=torch.Generator().manual_seed(0))
    return model.generate(features, **GREEDY).logits[0].numpy()


MODELS = {
    "embedder": (save_embedder, embed),
    "reranker": (save_reranker, rerank),
    "t5": (save_t5, translate),
    "whisper": (save_whisper, transcribe),
}


@pytest.mark.parametrize("scheme", ["W4A16", "W8A16", "FP8_DYNAMIC", "NVFP4A16"])
@pytest.mark.parametrize("name", MODELS)
def test_the_usual_call_gives_the_results_of_the_decoded_weights(name, scheme, out, tmp_path):
    packed_t5 = name == "t5" and scheme != "FP8_DYNAMIC"
    if not DECODES_WHILE_LOADING and (packed_t5 or scheme == "NVFP4A16"):
        pytest.skip(f"transformers {transformers.__version__} cannot; 5.27 can")
    save_model, call = MODELS[name]
    save_model(tmp_path / "source")
    burnish("compress", tmp_path / "source", "-o", out, "--scheme", scheme)
    burnish("convert", out, "-o", tmp_path / "decoded", "--to", "dense")
    actual, expected = call(out), call(tmp_path / "decoded")
    # Earlier releases also quantize the activations, which the dense copy does not.
    tolerance = 0.1 if scheme == "FP8_DYNAMIC" and not DECODES_WHILE_LOADING else 1e-3
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_a_model_with_several_schemes_is_not_decoded_by_one_of_them(out, tmp_path):
    """With `dequantize`, transformers 5.27 decodes every layer by the first config group."""
    save_reranker(tmp_path / "source")
    flags = ["--scheme", "W4A16", "--layer-scheme", "re:.*intermediate=W8A16"]
    burnish("compress", tmp_path / "source", "-o", out, *flags)
    assert not json.loads((out / "config.json").read_text())["quantization_config"].get(
        "dequantize"
    )
    burnish("convert", out, "-o", tmp_path / "decoded", "--to", "dense")
    model = sentence_transformers.CrossEncoder(str(out), device="cpu")
    inner = model.transformers_model
    inner.hf_quantizer.compressor.decompress_model(inner)
    pairs = [("Where is the cat?", text) for text in TEXTS]
    actual = model.predict(pairs, activation_fn=torch.nn.Identity())
    assert actual == pytest.approx(rerank(tmp_path / "decoded"), rel=1e-3)
