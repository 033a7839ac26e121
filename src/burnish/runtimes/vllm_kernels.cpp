#include "runtimes/vllm_kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "quant/configs/dialect.h"
#include "quant/weights/expert_stacks.h"
#include "runtimes/inference_runtime.h"

namespace burnish {
namespace {

// Compute capabilities.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;
constexpr int kAda = 89;
constexpr int kHopper = 90;
constexpr int kBlackwell = 100;
constexpr int kDesktopBlackwell = 120;

// The compressed-tensors formats that vLLM reads.
constexpr auto kReadFormats = std::to_array<std::string_view>(
    {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
     "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp6-pack-quantized", "mxfp8-quantized"});

VllmChoice refuse(std::string_view topic, std::string reason) {
  return {.topic = topic, .reason = std::move(reason)};
}

VllmChoice refuse_layout(std::string_view topic, std::string reason) {
  return {.topic = topic, .reason = std::move(reason), .convertible = true};
}

class KernelChooser {
 public:
  KernelChooser(const VllmShard& shard, int capability) : shard_(shard), capability_(capability) {}

  [[nodiscard]] VllmChoice choose() const {
    if (auto refusal = refusal_of_layout()) return *refusal;
    if (auto refusal = refusal_of_shard()) return *refusal;
    const bool expert = is_expert(layer_.module);
    const bool needs_ampere = (is_mx(4) && !(expert && is_compressed_tensors())) ||
                              (shard_.method == "modelopt" && weights_.grid == kFp8);
    if (const int least = needs_ampere ? kAmpere : kTuring; capability_ < least) {
      return refuse("gpu", fmt::format("{} needs compute capability {}.{}", weights_.description(),
                                       least / 10, least % 10));
    }
    if (layer_.is_embedding()) {
      if (is_packed() && !inputs_ && has_channel_or_group_scales()) return {"packed embedding"};
      return refuse(
          "embedding",
          "it supports quantized embeddings only as packed integers, per channel or per group");
    }
    if (expert) return experts();
    if (weights_.grid.scaling != Scaling::kPlain) return microscaled();
    return weights_.grid.floating ? fp8() : integers();
  }

 private:
  [[nodiscard]] bool is_compressed_tensors() const {
    return shard_.method == kCompressedTensorsDialect.method;
  }
  [[nodiscard]] bool is_packed() const { return layer_.encoding.format == &kPackQuantizedFormat; }
  [[nodiscard]] bool is_mx(int bits) const {
    return weights_.grid.scaling == Scaling::kPowerOfTwo && weights_.grid.bits == bits;
  }
  [[nodiscard]] bool has_channel_or_group_scales() const {
    return weights_.group_shape().rows == 1;
  }
  [[nodiscard]] bool has_usual_groups() const {
    return weights_.strategy == Strategy::kRow ||
           std::ranges::count(kUsualGroupSizes, weights_.group_size) > 0;
  }
  [[nodiscard]] bool has_token_inputs(Grid grid) const {
    return inputs_ && inputs_->grid == grid && inputs_->strategy == Strategy::kRow;
  }
  [[nodiscard]] bool is_w4afp8() const {
    return weights_.grid == Grid{4} && weights_.strategy == Strategy::kGroup &&
           has_token_inputs(kFp8);
  }
  [[nodiscard]] VllmChoice no_scheme() const {
    return refuse("scheme", "it has no scheme for " + layer_.encoding.description());
  }
  // vLLM prefers Humming only on Hopper.
  [[nodiscard]] VllmChoice weights_only() const {
    return {capability_ == kHopper ? "Humming" : "Marlin", inputs_.has_value()};
  }

  [[nodiscard]] std::optional<VllmChoice> refusal_of_layout() const {
    const Format& format = layer_.format();
    if (!format.holds(weights_))
      return refuse("layout", fmt::format("it does not read {}", format.name));
    if (layer_.scattered) {
      return refuse(Limit::kScattered,
                    "its groups are scattered over the columns (g_idx), which vLLM has dropped");
    }
    if (is_compressed_tensors() && std::ranges::count(kReadFormats, format.name) == 0)
      return refuse_layout("layout", fmt::format("it does not read {}", format.name));
    if (&format == &kPaddedPackQuantizedFormat)
      return refuse_layout(Limit::kPadded,
                           "its packed words are padded, as before compressed-tensors 0.18");
    const Grid& grid = weights_.grid;
    if (!grid.floating && grid.bits < 8 && layer_.tensor(TensorRole::kCodes).dtype == DType::kI8) {
      return refuse_layout(Limit::kUnpacked,
                           fmt::format("as in llm-compressor, each {}-bit code takes a whole byte, "
                                       "which does not run on NVIDIA GPUs",
                                       grid.bits));
    }
    if (shard_.method == "gptq" && !(grid.symmetric && grid.bits % 4 == 0 && has_usual_groups())) {
      return refuse_layout("gptq",
                           "it supports GPTQ's format only with symmetric weights of 4 or 8 bits, "
                           "per channel or in groups of 32, 64 or 128");
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<VllmChoice> refusal_of_shard() const {
    const std::string parts = weights_.granularity();
    if (columns_ < layer_.columns) {
      const bool whole_words = weights_.grid.floating || columns_ * weights_.grid.bits % 32 == 0;
      if (weights_.group_size > 0 ? columns_ % weights_.group_size != 0 : !whole_words) {
        return refuse(Limit::kShard,
                      fmt::format("each rank's {} columns do not split into {}", columns_,
                                  weights_.group_size > 0 ? parts : "whole words"));
      }
    }
    if (weights_.strategy != Strategy::kBlock) return std::nullopt;
    const bool divided = shard_.rows[0] < layer_.rows;
    for (size_t i = 0; i + (divided ? 0 : 1) < shard_.rows.size(); ++i) {
      if (shard_.rows[i] % weights_.block_rows == 0) continue;
      return refuse(
          Limit::kShard,
          fmt::format("{} {} rows{} do not split into {}", divided ? "each rank's" : "the",
                      shard_.rows[i], divided ? "" : " that it fuses with the next layer", parts));
    }
    return std::nullopt;
  }

  [[nodiscard]] VllmChoice microscaled() const {
    const bool blackwell = capability_ >= kBlackwell;
    if (weights_.grid.scaling == Scaling::kNested) {
      if (inputs_ && inputs_->grid != weights_.grid) return no_scheme();
      const bool native = blackwell && (inputs_ || capability_ < kDesktopBlackwell);
      return native ? VllmChoice{"FlashInfer"} : weights_only();
    }
    if (is_mx(6)) {
      const bool mxfp8 = inputs_ && inputs_->grid == Grid{8, true, true, Scaling::kPowerOfTwo};
      return !inputs_ || mxfp8 ? VllmChoice{"Humming"} : no_scheme();
    }
    if (is_mx(4) && inputs_ && inputs_->grid.floating && inputs_->grid.bits == 8)
      return {"Humming"};
    const bool too_small = is_mx(8) && std::min(rows_, columns_) < 128;
    if (blackwell && !too_small) return {"FlashInfer"};
    return weights_only();
  }

  [[nodiscard]] VllmChoice fp8() const {
    if (weights_.strategy == Strategy::kGroup) return no_scheme();
    if (!inputs_ || !inputs_->grid.floating || capability_ < kAda)
      return {is_compressed_tensors() ? "Humming" : "Marlin", inputs_.has_value()};
    if (weights_.strategy != Strategy::kBlock) {
      const bool one_scale = weights_.strategy == Strategy::kTensor && !inputs_->dynamic;
      return {capability_ >= kBlackwell && one_scale ? "FlashInfer" : "CUTLASS"};
    }
    if (!inputs_->dynamic) return no_scheme();
    if (capability_ < kHopper || weights_.block_rows != 128) return weights_only();
    if (shard_.bf16 && rows_ % 64 == 0 && columns_ % 128 == 0) return {"DeepGEMM"};
    if (capability_ >= kDesktopBlackwell)
      return rows_ % 128 == 0 && columns_ % 128 == 0 ? VllmChoice{"CUTLASS"} : weights_only();
    return {capability_ >= kBlackwell && shard_.bf16 ? "FlashInfer" : "CUTLASS"};
  }

  [[nodiscard]] VllmChoice integers() const {
    if (weights_.grid.bits < 2) return no_scheme();
    if (is_w4afp8()) return w4afp8();
    const auto is_static = [](const std::optional<Scheme>& side) { return side && !side->dynamic; };
    const bool clips = is_static(inputs_) && is_static(layer_.encoding.outputs);
    if (is_compressed_tensors() && !is_packed() && !clips) return w8a8();
    if (!has_channel_or_group_scales()) {
      return refuse("scheme", "it supports packed integers per channel or per group, not with " +
                                  weights_.granularity());
    }
    if (inputs_ && !clips) {
      const Grid& grid = inputs_->grid;
      if (grid.floating || !grid.symmetric || !inputs_->dynamic || grid.bits % 4 != 0)
        return no_scheme();
    }
    return packed_integers();
  }

  [[nodiscard]] VllmChoice packed_integers() const {
    if (shard_.method == "awq" && !has_usual_groups()) return {"AWQ"};
    const Grid& grid = weights_.grid;
    const bool plain = grid.bits % 4 == 0 && has_usual_groups();
    if (capability_ == kHopper) {
      if (plain && weights_.group_size != 32 && columns_ % 64 == 0 && rows_ % 128 == 0)
        return {"Machete", inputs_.has_value()};
    } else if (plain && (grid.symmetric || grid.bits == 4)) {
      return {"Marlin", inputs_.has_value()};
    }
    return {"Humming"};
  }

  [[nodiscard]] VllmChoice w4afp8() const {
    if (capability_ != kHopper)
      return refuse("gpu", "4-bit weights with FP8 activations run only on compute capability 9.0");
    if (weights_.group_size != 128) {
      return refuse("scheme",
                    fmt::format("with FP8 activations it supports only groups of 128, not {}",
                                weights_.group_size));
    }
    return {shard_.bf16 && rows_ % 128 == 0 ? "CUTLASS" : "Humming"};
  }

  [[nodiscard]] VllmChoice w8a8() const {
    if (!inputs_)
      return refuse_layout(Limit::kUnpacked, "it supports weight-only integers only if packed");
    const bool by_token = inputs_->strategy == Strategy::kRow;
    if (weights_.grid != Grid{8} || weights_.group_size > 0 || inputs_->grid.bits != 8 ||
        inputs_->dynamic != by_token) {
      return no_scheme();
    }
    // vLLM chooses CUTLASS on Blackwell too, but the kernel fails on the first batch.
    if (capability_ >= kBlackwell)
      return refuse("gpu", "its INT8 kernel is not built for Blackwell");
    return {"CUTLASS"};
  }

  [[nodiscard]] bool suits_experts() const {
    if (!is_compressed_tensors()) return true;
    if (weights_.grid.scaling != Scaling::kPlain) return !microscaled().kernel.empty();
    if (weights_.grid.floating) {
      if (!inputs_ || weights_.strategy == Strategy::kGroup) return false;
      return weights_.strategy == Strategy::kBlock || weights_.strategy == inputs_->strategy;
    }
    if (is_w4afp8()) return weights_.group_size == 128;
    if (!is_packed()) return weights_.strategy == Strategy::kRow && has_token_inputs({8});
    // Per-channel scales need Marlin, which vLLM does not choose on Hopper.
    const bool marlin = packed_integers().kernel == "Marlin";
    return !inputs_ &&
           (weights_.strategy == Strategy::kGroup || (has_channel_or_group_scales() && marlin));
  }

  // The kernel also depends on the router and on flags, so it is not named.
  [[nodiscard]] VllmChoice experts() const {
    if (!suits_experts()) {
      return refuse("experts",
                    "its fused MoE layer has no kernel for " + layer_.encoding.description());
    }
    if (is_w4afp8() && (shard_.rows[0] % 256 != 0 || columns_ % 256 != 0))
      return refuse(Limit::kShard,
                    "with FP8 activations, its fused MoE layer needs multiples of 256");
    return {"fused MoE"};
  }

  const VllmShard& shard_;
  int capability_;
  const QuantizedLayer& layer_ = shard_.layer;
  const Scheme& weights_ = layer_.scheme();
  const std::optional<Scheme>& inputs_ = layer_.encoding.inputs;
  int64_t rows_ = std::accumulate(shard_.rows.begin(), shard_.rows.end(), int64_t{0});
  int64_t columns_ = shard_.columns;
};

}  // namespace

VllmChoice choose_vllm_kernel(const VllmShard& shard, int capability) {
  return KernelChooser(shard, capability).choose();
}

}  // namespace burnish
