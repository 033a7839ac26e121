"""Quantized forms of a tiny checkpoint, with which derive.py asks the runtimes what they load.

They are written from the formats' definitions, without Burnish. Every matrix is first replaced by
one that each format holds exactly, so a right load has the same values as the dense one.
"""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

STACK_NAMES = [
    ("gate_up_proj", "down_proj"),
    ("gate_proj", "up_proj", "down_proj"),
    ("up_proj", "down_proj"),
    ("w13_weight", "w2_weight"),
    ("input_linear", "output_linear"),
    ("fc1", "fc2"),
]
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.([^.]+)$")
GROUP = 32
_UNIT = 2.0**-8  # A weight is a code from -4 to 4, times 1, 2 or 4 of these.


@dataclass(frozen=True)
class Layout:
    """How dense experts are stored. With no stacks, each expert has layers of its own."""

    stacks: tuple[str, ...] = ()
    transposed: bool = False


def text_config(config):
    for key in ("thinker_config", "text_config"):
        if isinstance(config.get(key), dict):
            return text_config(config[key])
    return config


class Model:
    """A checkpoint as matrices of [out, in] by module, with stacked experts taken apart."""

    def __init__(self, folder, has_conv1d, interleaved):
        self.folder = Path(folder)
        self.config = json.loads((self.folder / "config.json").read_text())
        self.others = load_file(self.folder / "model.safetensors")
        self.has_conv1d, self.interleaved = has_conv1d, interleaved
        self.layout = Layout()
        self.matrices = {}
        for name in sorted(self.others):
            self._take_stacks(name)
        for name, tensor in sorted(self.others.items()):
            if name.endswith(".weight") and tensor.ndim == 2 and tensor.is_floating_point():
                module = name.removesuffix(".weight")
                self.matrices[module] = self.oriented(module, self.others.pop(name))
        generator = torch.Generator().manual_seed(0)
        self.codes, self.factors, self._encoded = {}, {}, {}
        for module, matrix in self.matrices.items():
            self.codes[module] = torch.randint(-4, 5, matrix.shape, generator=generator)
            self.factors[module] = 2.0 ** torch.randint(3, (len(matrix), 1), generator=generator)
            self.matrices[module] = (self.codes[module] * self.factors[module] * _UNIT).bfloat16()

    def encoded(self, module, kind):
        if (module, kind) not in self._encoded:
            self._encoded[module, kind] = encode(kind, self.codes[module], self.factors[module])
        return self._encoded[module, kind]

    def oriented(self, module, matrix):
        return matrix.T if self.has_conv1d and ".c_" in module else matrix

    def _take_stacks(self, name):
        parent, _, leaf = name.removesuffix(".weight").rpartition(".")
        suffix = ".weight" if name.endswith(".weight") else ""
        for leaves in STACK_NAMES:
            names = [f"{parent}.{each}{suffix}" for each in leaves]
            if leaf in leaves and all(each in self.others for each in names):
                break
        else:
            return
        # JetMoE's attention has experts of its own under these names, which no runtime quantizes.
        in_attention = leaves[0] == "input_linear" and parent.endswith(".experts")
        if in_attention or any(self.others[each].ndim != 3 for each in names):
            return
        stacks = [self.others.pop(each) for each in names]
        width = text_config(self.config)["hidden_size"]
        transposed = stacks[-1].shape[1] != width
        stacks = [each.mT if transposed else each for each in stacks]
        biases = [self.others.pop(f"{parent}.{each}_bias", None) for each in leaves]
        experts = parent if parent.endswith(".experts") else f"{parent}.experts"
        self.layout = Layout(
            tuple(each[len(experts) - len("experts") :] for each in names), transposed
        )
        if stacks[0].shape[1] == 2 * stacks[-1].shape[2]:
            stacks[:1], biases[:1] = self._halves(stacks[0]), self._halves(biases[0])
        for projection, stack, bias in zip(
            PROJECTIONS[-len(stacks) :], stacks, biases, strict=True
        ):
            for number, matrix in enumerate(stack):
                self.matrices[f"{experts}.{number}.{projection}"] = matrix
                if bias is not None:
                    self.others[f"{experts}.{number}.{projection}.bias"] = bias[number].clone()

    def _halves(self, stack):
        if stack is None:
            return [None, None]
        return [stack[:, 0::2], stack[:, 1::2]] if self.interleaved else stack.chunk(2, 1)

    def rename_projections(self, projections):
        """Gives experts that were stacked the names that a runtime asks for."""
        new_names = dict(zip(PROJECTIONS[-len(projections) :], projections, strict=True))
        for table in (self.matrices, self.codes, self.factors):
            for module in list(table):
                if found := EXPERT.match(module):
                    table[f"{found[1]}.{found[2]}.{new_names[found[3]]}"] = table.pop(module)

    def restack(self, tensors, experts, projections, layout):
        """Moves the dense tensors of one block's experts into stacks."""
        count = sum(name.startswith(f"{experts}.") and name.endswith(".weight") for name in tensors)
        count //= len(projections)
        for kind in ("weight", "bias"):
            if f"{experts}.0.{projections[0]}.{kind}" not in tensors:
                continue
            stacks = [
                torch.stack([tensors.pop(f"{experts}.{i}.{each}.{kind}") for i in range(count)])
                for each in projections
            ]
            if len(stacks) > len(layout.stacks):
                stacks[:2] = [torch.stack(stacks[:2], 2 if self.interleaved else 1).flatten(1, 2)]
            for name, stack in zip(layout.stacks, stacks, strict=True):
                name = experts.removesuffix("experts") + name
                if kind == "bias":
                    tensors[name.removesuffix(".weight") + "_bias"] = stack
                else:
                    tensors[name] = stack.mT if layout.transposed else stack


def _pack(codes, bits, dtype):
    """Along the last axis, with the first code in the lowest bits of a word."""
    per_word = 8 * dtype.itemsize // bits
    codes = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % per_word))
    return (codes.unflatten(-1, (-1, per_word)) << bits * torch.arange(per_word)).sum(-1).to(dtype)


def _fp4(codes):
    fields = torch.tensor([0, 2, 4, 5, 6])[codes.abs()] + 8 * (codes < 0)
    return _pack(fields, 4, torch.uint8)


def encode(kind, codes, factors):
    """One layer's tensors, by their suffixes."""
    groups = factors.expand(-1, codes.shape[1] // GROUP)
    scales = (groups * _UNIT).bfloat16()
    powers = (127 + torch.log2(groups * _UNIT)).to(torch.uint8)
    shape = torch.tensor(codes.shape)
    nines = torch.full(groups.shape, 9)
    match kind:
        case "packed":
            words = _pack(codes + 8, 4, torch.int32)
            return {"weight_packed": words, "weight_scale": scales, "weight_shape": shape}
        case "asymmetric":
            zero_points = {"weight_zero_point": _pack(nines.T, 4, torch.int32).T}
            return encode("packed", codes + 1, factors) | zero_points
        case "int8" | "fp8":
            dtype = torch.int8 if kind == "int8" else torch.float8_e4m3fn
            return {"weight": codes.to(dtype), "weight_scale": (factors * _UNIT).bfloat16()}
        case "nvfp4":
            return {
                "weight_packed": _fp4(codes),
                "weight_scale": groups.repeat(1, 2).to(torch.float8_e4m3fn),
                "weight_global_scale": torch.tensor([1 / _UNIT]),
            }
        case "mxfp4":
            return {"weight_packed": _fp4(codes), "weight_scale": powers}
        case "mxfp8":
            return {"weight": codes.to(torch.float8_e4m3fn), "weight_scale": powers}
        case "awq":
            padded = torch.nn.functional.pad(codes.T + 9, (0, -len(codes) % 8))
            shuffled = padded.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]]
            return {
                "qweight": _pack(shuffled.flatten(1), 4, torch.int32),
                "qzeros": _pack(nines.T, 4, torch.int32),
                "scales": scales.T,
            }
    return {
        "qweight": _pack(codes + 8, 4, torch.int32).T,
        "qzeros": _pack(nines.T - 2, 4, torch.int32),
        "scales": scales.T,
        "g_idx": (torch.arange(codes.shape[1]) // GROUP).int(),
    }


def _group(kind):
    in_groups = {"strategy": "group", "group_size": GROUP}
    by_token = {"num_bits": 8, "strategy": "token", "dynamic": True}
    floats = {"type": "float"}
    powers = floats | in_groups | {"scale_dtype": "torch.uint8"}
    nested = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
    format_name, bits, weights, inputs = {
        "packed": ("pack-quantized", 4, in_groups, None),
        "asymmetric": ("pack-quantized", 4, in_groups | {"symmetric": False}, None),
        "int8": ("int-quantized", 8, {"strategy": "channel"}, by_token),
        "fp8": ("float-quantized", 8, floats | {"strategy": "channel"}, floats | by_token),
        "nvfp4": ("nvfp4-pack-quantized", 4, floats | nested, None),
        "mxfp4": ("mxfp4-pack-quantized", 4, powers, None),
        "mxfp8": ("mxfp8-quantized", 8, powers, None),
    }[kind]
    weights = {"num_bits": bits} | weights
    return {"format": format_name, "weights": weights, "input_activations": inputs}


def exact_pattern(names):
    """vLLM rewrites the dotted parts of a pattern, unless the dots are in brackets."""
    return "(" + "|".join(name.replace(".", "[.]") for name in sorted(names)) + ")$"


def quantization_config(kind, dense, heads):
    """`dense` has the names to ignore, or is None to ignore all. `heads` are those to target."""
    ignored = ".*" if dense is None else exact_pattern(dense)
    if kind == "awq":
        usual = {"quant_method": "awq", "version": "gemm", "zero_point": True}
        return usual | {"bits": 4, "group_size": GROUP, "modules_to_not_convert": sorted(dense)}
    if kind == "gptq":
        usual = {"quant_method": "gptq", "sym": True, "desc_act": False, "lm_head": bool(heads)}
        return usual | {"bits": 4, "group_size": GROUP, "dynamic": {f"-:{ignored}": {}}}
    group = _group(kind) | {
        "targets": ["Linear", *([f"re:{exact_pattern(heads)}"] if heads else [])]
    }
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": group["format"],
        "config_groups": {"group_0": group},
        "ignore": [f"re:{ignored}"],
    }


def join_experts(tensors):
    """Gives quantized experts the names of vLLM's parameters, with gate and up interleaved."""
    for name in list(tensors):
        found = re.match(r"(.*\.experts\.\d+)\.(gate|down)_proj\.(?!weight_shape)(\w+)$", name)
        if not found:
            continue
        expert, projection, suffix = found.groups()
        if projection == "down":
            tensors[f"{expert}.w2_{suffix}"] = tensors.pop(name)
        else:
            halves = [tensors.pop(name), tensors.pop(f"{expert}.up_proj.{suffix}")]
            tensors[f"{expert}.w13_{suffix}"] = torch.stack(halves, 1).flatten(0, 1)


def write(folder, model, config, tensors):
    """Other files of the model, such as a processor's config, are copied."""
    shutil.copytree(
        model.folder, folder, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
    )
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
