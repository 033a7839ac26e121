"""`burnish.arrays`, against compressed-tensors."""

import gc

import ml_dtypes
import numpy
import peers
import pytest
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from peers import assert_same_tensors, tensors_of
from product import burnish

from burnish import arrays

MODULE = "model.layers.0.mlp.down_proj"


@pytest.mark.parametrize("scheme", ["W4A16_ASYM", "FP8_BLOCK", "NVFP4A16", "MXFP6A16"])
def test_pack_gives_a_checkpoints_tensors_and_unpack_its_values(scheme, wide, tmp_path):
    peer = peers.llm_compressor(wide["float32"], tmp_path / "peer", scheme)
    stored = {k.rpartition(".")[2]: v for k, v in tensors_of(peer).items() if MODULE in k}
    assert_same_tensors(
        arrays.pack(tensors_of(wide["float32"])[f"{MODULE}.weight"], scheme), stored
    )
    expected = peers.load(peer).get_parameter(f"{MODULE}.weight")
    assert torch.equal(arrays.unpack(stored, scheme).float(), expected)


def test_unpack_reads_w4a8_in_llm_compressors_layout_and_in_ours(wide, out):
    burnish("compress", wide["float32"], "-o", out, "--scheme", "W4A8", "--method", "rtn")
    packed = {k.rpartition(".")[2]: v for k, v in tensors_of(out).items() if MODULE in k}
    in_bytes = arrays.pack(tensors_of(wide["float32"])[f"{MODULE}.weight"], "W4A8")
    assert in_bytes["weight"].dtype == torch.int8
    expected = peers.load(out).get_parameter(f"{MODULE}.weight")
    assert all(torch.equal(arrays.unpack(x, "W4A8"), expected) for x in (packed, in_bytes))


@pytest.mark.parametrize("bits", range(1, 9))
def test_integers_pack_as_in_compressed_tensors_at_any_width(bits):
    torch.manual_seed(bits)
    for columns in (1, 45, 128, 1031):
        codes = torch.randint(-(1 << (bits - 1)), 1 << (bits - 1), (3, columns), dtype=torch.int8)
        packed = arrays.pack_int(codes, bits)
        assert torch.equal(packed, pack_to_int32(codes, bits))
        assert torch.equal(arrays.unpack_int(packed, bits, columns), codes)


def test_fp4_packs_as_in_compressed_tensors():
    packed = torch.arange(256, dtype=torch.uint8).repeat(3, 3)[:, 1:].contiguous()
    values = unpack_fp4_from_uint8(packed, 3, 2 * packed.shape[1])
    assert_same_tensors({"": arrays.unpack_fp4(packed)}, {"": values})
    assert torch.equal(arrays.pack_fp4(values), pack_fp4_to_uint8(values))


def test_numpy_arrays_stay_numpy_and_outlive_everything_else():
    weight = torch.randn(5, 64).bfloat16()
    expected = arrays.pack(weight, "MXFP8")
    frozen = weight.view(torch.uint16).numpy().view(ml_dtypes.bfloat16)
    frozen.flags.writeable = False
    tensors = arrays.pack(frozen, "mxfp8")
    values = arrays.unpack(tensors, "MXFP8")
    assert tensors["weight"].dtype == ml_dtypes.float8_e4m3fn
    assert tensors["weight"].tobytes() == expected["weight"].view(torch.uint8).numpy().tobytes()
    del tensors
    gc.collect()
    assert values.dtype == ml_dtypes.bfloat16
    assert values.astype("f").tolist() == arrays.unpack(expected, "MXFP8").tolist()


def test_out_is_written_in_place_and_chooses_the_type():
    out = numpy.zeros((1, 4), numpy.float16)
    assert arrays.unpack_fp4(numpy.uint8([[0x71, 0x0A]]), out=out) is out
    assert out.tolist() == [[0.5, 6, -1, 0]]
    scale = torch.zeros(1, 1)
    tensors = arrays.pack(
        torch.full((1, 32), 15.0), "W4A16", group_size=-1, out={"weight_scale": scale}
    )
    assert tensors["weight_scale"] is scale
    assert scale == 2


@pytest.mark.parametrize(
    ("call", "naming"),
    [
        (lambda: arrays.pack(torch.ones(2, 100), "W4A16"), "100 columns"),
        (lambda: arrays.pack(torch.ones(128, 2).T, "W4A16"), "not contiguous"),
        (lambda: arrays.pack(numpy.ones((2, 128)), "W4A16"), "is F64"),
        (lambda: arrays.pack(torch.ones(0, 128), "W4A16"), "expected some elements"),
        (lambda: arrays.pack(torch.ones(2, 16) / 0, "NVFP4"), r"infinity at \[0, 0\]"),
        (lambda: arrays.pack(torch.ones(2, 16), "NVFP4", out={"x": torch.ones(1)}), "`x`"),
        (lambda: arrays.unpack({"weight": torch.ones(2, 2)}, "W4A16"), "weight_packed"),
        (lambda: arrays.unpack(arrays.pack(torch.ones(2, 128), "W4A16_ASYM"), "W4A16"), "zero"),
        (lambda: arrays.pack_fp4(torch.ones(2, 3)), "even"),
        (lambda: arrays.pack_int(numpy.int8([[0] * 99 + [8]]), 4), "holds 8"),
        (lambda: arrays.unpack_int(numpy.int32([[0]]), 4, 9), "take 2"),
        (lambda: arrays.unpack_fp4(numpy.uint8([[0]]), out=torch.ones(1, 3)), r"F32 \[1, 2\]"),
    ],
)
def test_a_bad_array_is_a_value_error(call, naming):
    with pytest.raises(ValueError, match=naming):
        call()
