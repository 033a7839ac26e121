"""Decodes vLLM's quantized parameters, as they stand after `load_weights`, to floats.

Scales are treated as `process_weights_after_loading` treats them before it repacks for a kernel.
"""

import torch

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]
_PARTS = ("packed", "scale", "scale_inv", "zero_point", "global_scale", "shape", "g_idx")


def _unpack(words, bits, count):
    """Unsigned codes along the last axis. A code may straddle two words."""
    words = torch.nn.functional.pad(words.long() & 0xFFFFFFFF, (0, 1))
    start = torch.arange(count) * bits
    pairs = words[..., :-1] | words[..., 1:] << 32
    return (pairs[..., start // 32] >> start % 32 & (1 << bits) - 1).float()


def _spread(scale, shape, block=None):
    """Repeats each scale over the rows and columns that it covers."""
    for axis in (-2, -1):
        size = block[axis] if block else -(-shape[axis] // scale.shape[axis])
        scale = scale.repeat_interleave(size, axis).narrow(axis, 0, shape[axis])
    return scale


def _integers(parts, bits, columns):
    codes = _unpack(parts["packed"], bits, columns)
    zero = 1 << bits - 1
    if "zero_point" in parts:
        zero = _spread(_unpack(parts["zero_point"].mT, bits, codes.shape[-2]).mT, codes.shape)
    return (codes - zero) * _spread(parts["scale"].float(), codes.shape)


def _four_bit_floats(parts, is_stack):
    packed, scale = parts.get("packed", parts.get("")).long(), parts["scale"]
    values = _E2M1[torch.stack([packed & 15, packed >> 4], -1).flatten(-2)]
    if scale.dtype == torch.uint8:
        return values * _spread(torch.exp2(scale.float() - 127), values.shape)
    divisor = parts["global_scale"].float()
    # Fused layers get one global scale: the gate's among experts, and otherwise the largest.
    divisor = divisor.reshape(len(values), -1)[:, :1, None] if is_stack else divisor.max()
    return values * _spread(scale.float() / divisor, values.shape)


def _bytes(parts, widths, block, requantizes):
    values = parts[""].float()
    scale = parts.get("scale", parts.get("scale_inv"))
    scale = torch.exp2(scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if scale.ndim == values.ndim:
        return values * _spread(scale, values.shape, block)
    scale = scale.reshape(*values.shape[:-2], -1)  # One for each shard.
    values = values * scale.repeat_interleave(torch.tensor(widths), -1)[..., None]
    if requantizes and len(widths) > 1:
        largest = scale.amax(-1)[..., None, None]
        values = (values / largest).to(parts[""].dtype).float() * largest
    return values


def _decode(layer, parts, columns, widths, is_stack):
    scheme = getattr(layer, "scheme", None) or layer.quant_method
    codes = parts.get("packed", parts.get(""))
    if codes.dtype == torch.int32 and hasattr(scheme, "num_bits"):
        return _integers(parts, scheme.num_bits, columns)
    if codes.dtype == torch.uint8 and ("global_scale" in parts or "packed" in parts):
        return _four_bit_floats(parts, is_stack)
    if codes.dtype in (torch.int8, torch.float8_e4m3fn) and "packed" not in parts:
        requantizes = codes.dtype != torch.int8 and "A16" not in type(scheme).__name__
        return _bytes(parts, widths, getattr(layer, "weight_block_size", None), requantizes)
    raise NotImplementedError(f"No decoder for {type(scheme).__name__}")


def _awq_or_gptq(layer, own):
    rows, columns = layer.output_size_per_partition, layer.input_size_per_partition
    config, packed = layer.quant_method.quant_config, own["qweight"]
    bits = config.weight_bits
    if "awq" in config.get_name():
        codes, zero = (
            _unpack(each, bits, rows).unflatten(-1, (-1, 8))[..., _AWQ_ORDER].flatten(-2).T
            for each in (packed, own["qzeros"])
        )
        zero = _spread(zero, codes.shape)
    else:  # vLLM takes only symmetric GPTQ, and does not read its zero points.
        codes, zero = _unpack(packed.T, bits, columns), 1 << bits - 1
    return (codes - zero) * _spread(own["scales"].float().T, codes.shape)


def _take(own, stem):
    names = {"": stem} | {part: f"{stem}_{part}" for part in _PARTS}
    return {part: own.pop(name) for part, name in names.items() if name in own}


def without_padding(layer, name, tensor):
    """Cuts a parameter of an expert stack, in floats, to the sizes that the config gives."""
    moe = layer.moe_config
    hidden, inner = moe.hidden_dim_unpadded, moe.intermediate_size_per_partition_unpadded
    if (hidden, inner) == (moe.hidden_dim, moe.intermediate_size_per_partition):
        return tensor
    if name.startswith("w2"):
        return tensor[:, :hidden, :inner] if tensor.ndim == 3 else tensor[:, :hidden]
    tensor = tensor.unflatten(1, (1 + moe.is_act_and_mul, -1))[:, :, :inner].flatten(1, 2)
    return tensor[..., :hidden] if tensor.ndim == 3 else tensor


def _decode_experts(layer, own):
    moe = layer.moe_config
    hidden, inner = moe.hidden_dim, moe.intermediate_size_per_partition
    shards = [inner] * (1 + moe.is_act_and_mul)
    for stem, columns, widths in (("w13_weight", hidden, shards), ("w2_weight", inner, [hidden])):
        if f"{stem}_scale" in own or f"{stem}_scale_inv" in own:
            own[stem] = _decode(layer, _take(own, stem), columns, widths, is_stack=True)
    for name in own.keys() & {"w13_weight", "w2_weight", "w13_bias", "w2_bias"}:
        own[name] = without_padding(layer, name, own[name])


def decode(layer):
    """The module's own parameters, under the names and in the shapes of a dense load."""
    own = {name: value.data for name, value in layer.named_parameters(recurse=False)}
    if "w13_qweight" in own:
        raise NotImplementedError("No decoder for experts in the AWQ and GPTQ layouts")
    if "w2_weight" in own or "w2_weight_packed" in own:
        _decode_experts(layer, own)
    elif "qweight" in own:
        kept = {"bias": own["bias"]} if "bias" in own else {}
        own = {"weight": _awq_or_gptq(layer, own)} | kept
    elif hasattr(layer, "quant_method") and own.keys() & {"weight_scale", "weight_scale_inv"}:
        columns = layer.input_size if hasattr(layer, "input_size") else layer.embedding_dim
        widths = getattr(layer, "logical_widths", None)
        own["weight"] = _decode(layer, _take(own, "weight"), columns, widths, is_stack=False)
    return {name: value.float() for name, value in own.items()}
