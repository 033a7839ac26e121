"""Weights and calibration data that are legal, but hard on a method that fits to its data."""

import random
import re

import peers
import torch
from families import USUAL, tiny_of

WIDTH = 128
CHANNEL = 5


def block_parameters(model):
    return [(name, p.data) for name, p in model.named_parameters() if any(map(str.isdigit, name))]


def input_norms(model):
    """Each norm of the hidden state that a block's layers read, with what it adds to its gain."""
    after = ("q_norm", "post_") if re.match("gemma|olmo", model.config.model_type) else ("q_norm",)
    for name, module in model.named_modules():
        in_block = any(map(str.isdigit, name)) and not any(part in name for part in after)
        shape = module.weight.shape if hasattr(module, "weight") else None
        if in_block and "Norm" in type(module).__name__ and shape == (WIDTH,):
            yield module, float(module.weight.mean() < 0.5)


def set_channel(norm, offset, gain, bias):
    norm.weight.data[CHANNEL] = gain - offset
    if getattr(norm, "bias", None) is not None:
        norm.bias.data[CHANNEL] = bias


def plain(model):
    pass


def constant_channel(model):
    """By the bias of a norm that has one, and otherwise by the embedding."""
    model.get_input_embeddings().weight.data[:, CHANNEL] = 0.5
    for norm, offset in list(input_norms(model)):
        if getattr(norm, "bias", None) is not None:
            set_channel(norm, offset, 1e-4, 0.5)


def dead_channel(model):
    for norm, offset in list(input_norms(model)):
        set_channel(norm, offset, 0, 0)


def massive_channel(model, weight_factor=1e-4):
    """One input is 10,000 times the others, and the weights that read it are as much smaller."""
    for norm, offset in list(input_norms(model)):
        set_channel(norm, offset, 1e4, 0)
    for name, weight in block_parameters(model):
        transposed = model.config.model_type == "gpt2" or (
            model.config.model_type == "gpt_oss" and weight.ndim == 3
        )
        axis = -2 if transposed else -1
        if weight.ndim > 1 and "bias" not in name and weight.shape[axis] == WIDTH:
            weight.select(axis, CHANNEL).mul_(weight_factor)


def unread_massive_channel(model):
    """Rounding leaves the zero weights exact, so any error from that input is the method's own."""
    massive_channel(model, weight_factor=0)


def outlier_channel(model):
    """One input is 20 times the others, with ordinary weights."""
    for norm, offset in list(input_norms(model)):
        set_channel(norm, offset, 20, 0)


def massive_tokens(model):
    """A few tokens carry one value of the hidden state that is 10,000 times the others."""
    model.get_input_embeddings().weight.data[::50, CHANNEL] = 1000


def zero_expert(model):
    for name, weight in block_parameters(model):
        if ".experts." in name:
            weight[0] = 0


WEIGHTS = [plain, constant_channel, dead_channel, massive_channel, unread_massive_channel]
WEIGHTS += [outlier_channel, massive_tokens, zero_expert]


def awkward_model(family, change, dtype=torch.bfloat16):
    # A random indexer drops keys that matter, so the slightest error changes attention wholesale.
    dense = {
        key: 128 for key in ("index_topk", "index_topk_blocks") if key in USUAL.get(family, {})
    }
    model = tiny_of(family, tie_word_embeddings=False, **dense)
    change(model)
    return model.to(dtype)


def calibration_rows(kind, seed):
    generator = random.Random(seed)

    def drawn(choices, lengths=(96,) * 24):
        ids = generator.sample(range(peers.BOS), choices)
        return [generator.choices(ids, k=length) for length in lengths]

    sentence = drawn(peers.BOS, [11])[0] * 20
    return {
        "varied": drawn(peers.BOS),
        "single token": drawn(1, [1]),
        "short row": drawn(peers.BOS, [12]),
        "repeated token": drawn(1),
        "repeated sentence": [sentence[start:][:96] for start in range(24)],
        "repeated rows": drawn(peers.BOS, [96] * 2) * 12,
        "ten tokens": drawn(10),
        "a quarter of the tokens": drawn(64),
    }[kind]


DATA = ["varied", "single token", "short row", "repeated token", "repeated sentence"]
DATA += ["repeated rows", "ten tokens", "a quarter of the tokens"]
