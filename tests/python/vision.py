"""A tiny model of each vision family, with transformers' own processor for it."""

import numpy as np
import peers
import torch
import transformers
from families import EXPERTS, HYBRID
from PIL import Image
from product import write_lines

# As the real ones do, it writes the start token and a mark for each image.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{% for part in m.content %}"
    "{{ MARK if part.type == 'image' else part.text }}{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
IMAGE = 258
TEXT = {"vocab_size": 320, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
TEXT |= {"bos_token_id": peers.BOS, "eos_token_id": peers.EOS, "pad_token_id": 0}
TILES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
TILES |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
QWEN = {"depth": 3, "num_heads": 2, "patch_size": 4}
LATER_QWEN = QWEN | {"hidden_size": 64, "intermediate_size": 128, "out_hidden_size": 128}
THIRD_QWEN = LATER_QWEN | {"num_position_embeddings": 25, "deepstack_visual_indexes": [0, 2]}
SQUARE = {"height": 32, "width": 32}


def mrope(*sections, **settings):
    return {
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 100.0,
            "mrope_section": list(sections),
            **settings,
        }
    }


SETTINGS = {
    "qwen2_vl": (mrope(4, 6, 6), QWEN | {"embed_dim": 64, "hidden_size": 128, "mlp_ratio": 2}, {}),
    "qwen2_5_vl": (
        mrope(4, 6, 6),
        LATER_QWEN | {"window_size": 16, "fullatt_block_indexes": [1]},
        {},
    ),
    "qwen3_vl": (mrope(8, 5, 3) | {"head_dim": 32}, THIRD_QWEN, {}),
    "qwen3_vl_moe": (mrope(8, 5, 3) | EXPERTS | {"num_experts": 6}, THIRD_QWEN, {}),
    "qwen3_5": (HYBRID | mrope(3, 3, 2, partial_rotary_factor=0.5), THIRD_QWEN, {}),
    "mllama": (
        {"cross_attention_layers": [1], "num_hidden_layers": 3, "vocab_size": IMAGE},
        TILES
        | {"num_global_layers": 2, "intermediate_layers_indices": [2, 0], "vision_output_dim": 192},
        {},
    ),
    "idefics3": ({"model_type": "llama"}, TILES, {"scale_factor": 2}),
    "smolvlm": ({"model_type": "llama"}, TILES, {"scale_factor": 2}),
    "llava": ({"model_type": "llama"}, TILES | {"model_type": "clip_vision_model"}, {}),
    "gemma3": (
        {
            "head_dim": 32,
            "sliding_window": 3,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        TILES | {"vision_use_head": False},
        {"mm_tokens_per_image": 4},
    ),
}


def without_video(kind):
    """transformers' video processors need torchvision."""
    return type(
        kind.__name__,
        (kind,),
        {"get_attributes": classmethod(lambda _: ["image_processor", "tokenizer"])},
    )


def tiny_processor(family):
    tokenizer = peers.tiny_tokenizer()
    tokenizer.chat_template = None
    tokenizer.pad_token = tokenizer.eos_token

    def build(kind, images, mark, tokens, **settings):
        tokenizer.add_special_tokens({"extra_special_tokens": tokens})
        template = TEMPLATE.replace("MARK", repr(mark))
        return without_video(kind)(images, tokenizer, chat_template=template, **settings)

    t = transformers
    if family.startswith("qwen"):
        images = t.Qwen2VLImageProcessorPil(
            patch_size=4, size={"shortest_edge": 64, "longest_edge": 2304}
        )
        kind = {"qwen2_vl": t.Qwen2VLProcessor, "qwen2_5_vl": t.Qwen2_5_VLProcessor}.get(
            family, t.Qwen3VLProcessor
        )
        tokens = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|video_pad|>"]
        return build(kind, images, tokens[1] + tokens[0] + tokens[2], tokens)
    if family == "mllama":
        return build(
            t.MllamaProcessor, t.MllamaImageProcessorPil(size=SQUARE), "<|image|>", ["<|image|>"]
        )
    if family == "llava":
        images = t.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE)
        settings = {
            "patch_size": 8,
            "vision_feature_select_strategy": "default",
            "num_additional_image_tokens": 1,
        }
        return build(t.LlavaProcessor, images, "<image>", ["<image>"], **settings)
    if family == "gemma3":
        tokenizer.add_special_tokens({"extra_special_tokens": ["<soft>", "<boi>", "<eoi>"]})
        tokenizer._set_model_specific_special_tokens(
            {"image_token": "<soft>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
        )
        return build(
            t.Gemma3Processor,
            t.Gemma3ImageProcessorPil(size=SQUARE),
            "<boi>",
            ["<soft>"],
            image_seq_length=4,
        )
    kind = t.Idefics3ImageProcessorPil if family == "idefics3" else t.SmolVLMImageProcessorPil
    images = kind(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    tokens = ["<image>", "<global-img>", *(f"<row_{y}_col_{x}>" for y in (1, 2) for x in (1, 2))]
    return build(t.Idefics3Processor, images, "<image>", tokens, image_seq_len=4)


def tiny_config(family, **outer):
    text, tower, usual = SETTINGS[family]
    token = "image_token_index" if family in ("mllama", "llava", "gemma3") else "image_token_id"
    sections = {"text_config": TEXT | text, "vision_config": tower, token: IMAGE}
    return transformers.AutoConfig.for_model(family, **(sections | usual | outer))


def save_tiny(family, folder, **outer):
    """Returns the model and its processor. Norms, biases and gates are random too."""
    torch.manual_seed(0)
    config = tiny_config(family, **outer)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        mean = parameter.mean().item() if is_gain else 0.7 * (parameter.numel() == 1)
        parameter.data.normal_(mean, 0.3 if is_gain else 0.1)
    processor = tiny_processor(family)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def picture(seed, width=40, height=30):
    levels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(levels).resize((width, height))


def chat(*parts, answer="An answer of some length."):
    """An integer is an image."""
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
        for part in parts
    ]
    return [
        {"role": "user", "content": content},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]


def write_chats(folder, rows):
    """Each row has messages and its images."""
    lines = []
    for i, (messages, images) in enumerate(rows):
        names = [f"{i}-{j}.png" for j in range(len(images))]
        for name, image in zip(names, images, strict=True):
            image.save(folder / name)
        lines.append({"messages": messages, "images": names})
    return write_lines(folder / "chats.jsonl", lines)


def write_captions(folder, count):
    folder.mkdir()
    for i in range(count):
        picture(i, 24 + 8 * (i % 4), 48 - 8 * (i % 3)).save(folder / f"{i}.png")
    captions = [
        {"file_name": f"{i}.png", "caption": f"Picture {i * 7919}, of {count}."}
        for i in range(count)
    ]
    write_lines(folder / "metadata.jsonl", captions)
    return folder


def inputs_of(processor, messages, images, **options):
    """With its pixels rounded as a token set keeps them."""
    text = processor.apply_chat_template(messages, **options)
    inputs = processor(
        text=[text],
        images=[images] if images else None,
        add_special_tokens=False,
        return_tensors="pt",
    )
    return {name: x.half().float() if name == "pixel_values" else x for name, x in inputs.items()}


def load(folder):
    return peers.load(folder, transformers.AutoModelForImageTextToText)
