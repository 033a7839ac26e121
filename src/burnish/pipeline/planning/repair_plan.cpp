// Most repairs need no code of their own: a plan that keeps every code writes the current layout,
// a new index, and a config that follows from the tensors.

#include "pipeline/planning/repair_plan.h"

#include <array>

#include "base/text.h"
#include "check/audit.h"
#include "pipeline/planning/conversion_plan.h"
#include "pipeline/planning/runtime_plan.h"

namespace burnish {
namespace {

void set_scalar(StoredWeights& weights, const std::string& name, float value) {
  weights.amend(name,
                [dtype = weights.checkpoint().at(name).dtype, value](
                    const TensorStore& /*store*/, int64_t /*offset*/, std::span<std::byte> bytes) {
                  store_float(dtype, bytes.data(), 0, value);
                });
}

// Multiplies an NVFP4 layer's group scales by a factor below one. A scale that would become
// subnormal stays at the smallest normal number, and its group's codes shrink instead.
void shrink_scales(StoredWeights& weights, const Checkpoint& original, const QuantizedLayer& layer,
                   float factor) {
  using ByteMap = std::array<std::byte, 256>;
  constexpr int64_t kBytesPerGroup = 8;
  ByteMap new_scales{};
  std::vector<ByteMap> new_codes(new_scales.size());  // For each old scale.
  for (uint8_t bits = 1; bits < 0x7f; ++bits) {
    const float wanted = kE4M3.from_bits(bits) * factor;
    new_scales[bits] =
        std::byte{kE4M3.to_bits(std::max(wanted, ScaleFormat::kMinNestedWeightScale))};
    const float rest = std::min(wanted / ScaleFormat::kMinNestedWeightScale, 1.0F);
    const auto shrink = [&](int code) { return kE2M1.to_bits(kE2M1.from_bits(code) * rest); };
    for (int pair = 0; pair < 256; ++pair)
      new_codes[bits][pair] = static_cast<std::byte>(shrink(pair >> 4) << 4 | shrink(pair & 15));
  }
  const std::string scales = layer.tensor(TensorRole::kScales).name;
  const std::string codes = layer.tensor(TensorRole::kCodes).name;
  weights.amend(scales,
                [&original, scales, new_scales](const TensorStore& /*store*/, int64_t offset,
                                                std::span<std::byte> bytes) {
                  original.read(scales, offset, bytes);
                  for (std::byte& scale : bytes) scale = new_scales[std::to_integer<size_t>(scale)];
                });
  weights.amend(codes, [&original, scales, codes, new_codes = std::move(new_codes)](
                           const TensorStore& /*store*/, int64_t offset,
                           std::span<std::byte> bytes) {
    original.read(codes, offset, bytes);
    const int64_t first = offset / kBytesPerGroup;
    std::vector<std::byte> old_scales(ceil_div(offset + std::ssize(bytes), kBytesPerGroup) - first);
    original.read(scales, first, old_scales);
    for (int64_t i = 0; i < std::ssize(bytes); ++i) {
      const std::byte scale = old_scales[(offset + i) / kBytesPerGroup - first];
      bytes[i] = new_codes[std::to_integer<size_t>(scale)][std::to_integer<size_t>(bytes[i])];
    }
  });
}

// The source's own dialect, unless that cannot be written or is itself the fault.
const Dialect& dialect_for(const Source& source, const Findings& findings) {
  const Dialect* own = source.weights->quantization().dialect;
  // Only compressed-tensors is written with several schemes.
  const std::vector<const StoredWeight*>& layers = source.weights->quantized();
  const bool uniform = std::ranges::all_of(layers, [&](const StoredWeight* weight) {
    return weight->layer->scheme() == layers[0]->layer->scheme();
  });
  const bool stays =
      own != nullptr && own->write != nullptr && uniform && !findings.calls_for(repairs::kConvert);
  return stays ? *own : kCompressedTensorsDialect;
}

}  // namespace

RepairPlan::RepairPlan(const Source& damaged, const LayerIndex& layer_index, Checkpoint checkpoint,
                       const Findings& findings, Log& log)
    : source_(open_corrected(damaged, layer_index, std::move(checkpoint))) {
  const QuantizationConfig& config = source_.weights->quantization();
  const Dialect& dialect = dialect_for(source_, findings);
  const std::set<std::string> decoded = findings.subjects_of(repairs::kDecode);
  for (const StoredWeight* weight : source_.weights->quantized()) {
    if (!decoded.contains(weight->layer->module))
      plan_.sets.push_back({{adopt_layer(*weight, dialect)}});
  }
  plan_.attention = config.attention;
  plan_.transform_config = config.transform_config;
  plan_.untied = findings.calls_for(repairs::kUntie);
  const bool dense =
      plan_.sets.empty() && !plan_.attention && !has_online_use(plan_.transform_config);
  Log known;  // The findings already hold all of these messages.
  const LayerIndex layers = index_layers(source_, known);
  keep_dense_for_runtimes(plan_, source_, layers, dialect, log);
  complete_plan(plan_, source_, layers, dense ? nullptr : &dialect, known);
  guard_against_misreading(plan_, source_, layers, known);

  const std::set<std::string> dropped = findings.subjects_of(repairs::kDropTensors);
  const auto is_dropped = [&](const auto& tensor) { return dropped.contains(tensor.name); };
  std::erase_if(plan_.copied, is_dropped);
  std::erase_if(plan_.dense_output, is_dropped);
  if (!dense && &dialect != config.dialect)
    log.note("The copy has the layout of compressed-tensors, with the same codes.");
  describe_costs(findings);
}

std::shared_ptr<const StoredWeights> RepairPlan::open_corrected(const Source& damaged,
                                                                const LayerIndex& layer_index,
                                                                Checkpoint checkpoint) {
  const auto weights = std::make_shared<StoredWeights>(std::move(checkpoint), Flaws(flaws_));
  for (const bool of_inputs : {false, true}) {
    for (const auto& [layers, tensors, scales, widest] :
         find_scale_mismatches(damaged, layer_index, of_inputs)) {
      for (size_t i = 0; i < layers.size(); ++i) {
        if (scales[i] == scales[widest]) continue;
        set_scalar(*weights, tensors[i], scales[widest]);
        if (of_inputs) continue;
        const QuantizedLayer& layer = *layers[i];
        const auto [low, high] = std::minmax(scales[i], scales[widest]);
        shrink_scales(*weights, damaged.checkpoint(), layer, low / high);
        rescaled_.push_back(layer.name("weight"));
      }
    }
  }
  return weights;
}

void RepairPlan::describe_costs(const Findings& findings) {
  const StoredWeights& weights = *source_.weights;
  int64_t growth = 0;
  for (const std::string& module : findings.subjects_of(repairs::kDecode)) {
    const StoredWeight* weight = weights.find(module + ".weight");
    if (weight == nullptr || !weight->layer) continue;
    growth += weight->bytes();
    for (const LayerTensor& tensor : weight->layer->tensors()) growth -= tensor.bytes();
  }
  costs_[repairs::kDecode] = fmt::format("the same values, in {} more", byte_size(growth));
  if (weights.sparse_tensors() == 0) return;
  const int64_t before = source_.checkpoint().file_bytes();
  const int64_t after = CheckpointWriter::file_bytes(plan_.output());
  costs_[repairs::kExpand] =
      fmt::format("no weight changes, but {} become {}", byte_size(before), byte_size(after));
}

}  // namespace burnish
