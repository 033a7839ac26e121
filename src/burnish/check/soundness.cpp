#include "check/soundness.h"

#include <cstring>

#include "base/text.h"
#include "check/audit.h"
#include "execution/slab_passes.h"
#include "ops/sparse.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

// No model has weights beyond float16's range, so a scale that implies such weights is corrupt.
constexpr float kLargestWeight = 65504;
// An interrupted download or a crash leaves at least one page unwritten.
constexpr size_t kPageBytes = 4096;

struct ScannedTensor {
  enum Kind { kAnything, kValues, kCodes, kZeroPoints, kScales };

  TensorInfo tensor;
  Kind holds = kAnything;
  const QuantizedLayer* layer = nullptr;  // Set if the tensor is part of this layer's weight.
  bool must_be_nonzero = false;           // The model is useless if the tensor is all zero.
};

struct Contents {
  std::string unreadable;             // The error message, if reading failed.
  std::optional<int64_t> non_finite;  // The index of the first NaN or infinity.
  bool written = false;               // Some byte is not zero.
  bool has_zero_run = false;
  Range range;  // The range of scales, or of codes that do not fill their bytes.
  int64_t zeros = 0;
  int64_t negatives = 0;
  int64_t subnormals = 0;  // The number of subnormal NVFP4 group scales.

  Contents& operator+=(const Contents& other) {
    if (unreadable.empty()) unreadable = other.unreadable;
    if (!non_finite) non_finite = other.non_finite;
    written = written || other.written;
    has_zero_run = has_zero_run || other.has_zero_run;
    range += other.range;
    zeros += other.zeros;
    negatives += other.negatives;
    subnormals += other.subnormals;
    return *this;
  }
};

bool is_all_zero(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

bool has_grid(const QuantizedLayer& layer) { return layer.format().holds(layer.scheme()); }

ScannedTensor::Kind kind_of(TensorRole holds) {
  if (holds == TensorRole::kCodes) return ScannedTensor::kCodes;
  return holds == TensorRole::kZeroPoints ? ScannedTensor::kZeroPoints : ScannedTensor::kScales;
}

std::map<std::string, ScannedTensor> subjects_of(const Checkpoint& checkpoint,
                                                 const Source* source) {
  std::map<std::string, ScannedTensor> subjects;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    subjects[tensor.name] = {
        tensor, must_be_finite(tensor) ? ScannedTensor::kValues : ScannedTensor::kAnything};
  }
  if (source == nullptr) return subjects;
  const auto mark_side_scale = [&](const std::string& name) {
    const auto found = subjects.find(name);
    if (found != subjects.end() && name.ends_with("scale") &&
        is_weight_type(found->second.tensor.dtype))
      found->second.holds = ScannedTensor::kScales;
  };
  for (const StoredWeight* weight : source->weights->quantized()) {
    const QuantizedLayer& layer = *weight->layer;
    for (const LayerTensor& tensor : layer.tensors()) {
      const auto found = subjects.find(tensor.name);
      if (found == subjects.end()) continue;
      found->second.layer = &layer;
      if (tensor.holds != TensorRole::kOther) found->second.holds = kind_of(tensor.holds);
    }
    for (const TensorInfo& tensor : activation_layout(layer)) mark_side_scale(tensor.name);
  }
  for (const auto& entry : source->weights->cache_scales()) mark_side_scale(entry.first);
  return subjects;
}

// Marks the tensors that the model needs, whatever their names. Only a full check does this.
void mark_needed(const Source& source, const LayerIndex& layer_index,
                 std::map<std::string, ScannedTensor>& subjects) {
  const auto mark = [&](const std::string& name) {
    if (subjects.contains(name)) subjects.at(name).must_be_nonzero = true;
  };
  const LinearLayer* embedding = find_embedding(source, layer_index);
  for (const LinearLayer* layer : layer_index.layers()) {
    const bool plain = layer->role == Role::kLinear || layer->role == Role::kHead;
    if ((!plain && layer != embedding) || is_expert(layer->name)) continue;
    const StoredWeight& weight = layer->weight.weight();
    mark(weight.layer ? weight.layer->tensor(TensorRole::kCodes).name : weight.name);
  }
  if (!source.model) return;
  const Parameters& parameters = source.model->parameters();
  std::vector<NormSpec> norms = source.model->spec().outer_norms();
  for (const BlockSpec& block : source.model->spec().blocks) {
    for (const NormSpec& norm : block.norms()) norms.push_back(norm);
  }
  for (const NormSpec& norm : norms) {
    if (!norm.adds_one) mark(parameters.weight_name(norm.name));
  }
  for (auto& [name, subject] : subjects) {
    if (subject.holds == ScannedTensor::kAnything && is_float_type(subject.tensor.dtype) &&
        parameters.uses(name))
      subject.holds = ScannedTensor::kValues;
  }
}

void scan_scales(Backend& backend, const Tensor& scales, Contents& contents) {
  const int64_t count = scales.columns();
  if (scales.dtype() == DType::kU8) {  // E8M0 exponents.
    const auto* first = scales.row<uint8_t>(0);
    uint8_t greatest = 0;
    for (const uint8_t exponent : std::span(first, count)) greatest = std::max(greatest, exponent);
    contents.range.high = greatest == 0xff ? INFINITY : from_e8m0(greatest);
    return;
  }
  // An E4M3 number has the sign of its byte.
  const bool nested = scales.dtype() == DType::kF8E4M3;
  contents.range = backend.range(nested ? scales.reinterpret(DType::kI8) : scales);
  contents.zeros = count - ops::count_nonzeros(backend, scales);
  for (int64_t i = 0; contents.range.low < 0 && i < count; ++i)
    contents.negatives += load_float(scales.dtype(), scales.row(0), i) < 0 ? 1 : 0;
  if (!nested) return;
  const uint8_t min_normal = kE4M3.to_bits(ScaleFormat::kMinNestedWeightScale);
  for (const uint8_t bits : std::span(scales.row<uint8_t>(0), count))
    contents.subnormals += bits != 0 && bits < min_normal ? 1 : 0;
}

void scan_codes(Backend& backend, const ScannedTensor& subject, const Tensor& codes,
                Contents& contents) {
  const Grid& grid = subject.layer->scheme().grid;
  if (codes.dtype() == DType::kI8 && grid.bits < 8) contents.range = backend.range(codes);
  // An all-zero word holds only the most negative code, which symmetric quantization rarely uses.
  if (subject.holds != ScannedTensor::kCodes || codes.dtype() != DType::kI32 || !grid.symmetric ||
      grid.bits < 2 || !has_grid(*subject.layer)) {
    return;
  }
  const std::span<const std::byte> bytes = codes.bytes();
  constexpr size_t kRun = kPageBytes / 2;  // A tensor need not start on a page.
  for (size_t at = 0; at + kRun <= bytes.size() && !contents.has_zero_run; at += kRun)
    contents.has_zero_run = is_all_zero(bytes.subspan(at, kRun));
}

Contents scan_slab(Backend& backend, const Checkpoint& checkpoint, const ScannedTensor& subject,
                   int64_t begin, int64_t end) {
  const TensorInfo& tensor = subject.tensor;
  Contents contents;
  try {
    const Tensor piece =
        checkpoint.fetch_raw(backend, tensor.name, begin * size_of(tensor.dtype), {end - begin});
    contents.written = !is_all_zero(piece.bytes());
    if (subject.holds != ScannedTensor::kAnything && is_float_type(tensor.dtype)) {
      const std::optional<int64_t> index = backend.find_non_finite(piece);
      if (index) return {.non_finite = begin + *index, .written = true};
    }
    if (subject.holds == ScannedTensor::kScales) {
      scan_scales(backend, piece, contents);
    } else if (subject.holds == ScannedTensor::kCodes ||
               subject.holds == ScannedTensor::kZeroPoints) {
      scan_codes(backend, subject, piece, contents);
    }
  } catch (const InputError& error) {
    contents.unreadable = error.what();
  }
  return contents;
}

std::vector<Contents> scan_tensors(Context& context, const Checkpoint& checkpoint,
                                   const std::vector<ScannedTensor>& subjects) {
  std::vector<SlabPass<Contents>> passes;
  for (const ScannedTensor& subject : subjects) {
    passes.push_back({element_count(subject.tensor.shape), 1, 1, [&](int64_t begin, int64_t end) {
                        return scan_slab(context.host, checkpoint, subject, begin, end);
                      }});
  }
  return run_slab_passes(context.log, passes);
}

// Scale search and AutoRound may give a symmetric group a negative scale, to use the extra code on
// the negative side. In AWQ's layout such a group has a zero point too.
bool could_be_signed(const ScannedTensor& subject) {
  return subject.layer != nullptr && !subject.layer->scheme().grid.floating;
}

// One layer with many scales of each sign shows that negative scales are intended. Other layers of
// the same model may have mostly one sign.
bool shows_signed_scales(const ScannedTensor& subject, const Contents& contents) {
  const int64_t count = element_count(subject.tensor.shape);
  return could_be_signed(subject) && 5 * contents.negatives > count &&
         5 * contents.negatives < 4 * count;
}

// Finds values that no checkpoint may hold: unreadable or non-finite values, and invalid scales.
void report_invalid_values(const Checkpoint& checkpoint, const ScannedTensor& subject,
                           const Contents& contents, bool signed_scales, Findings& findings) {
  const std::string& name = subject.tensor.name;
  const std::string place = checkpoint.place_of(name);
  if (!contents.unreadable.empty())
    findings.add(rules::kInconsistentLayer, name, "{}", contents.unreadable);
  if (const std::optional<int64_t> index = contents.non_finite)
    findings.attempt(rules::kNonFinite, name, [&] { checkpoint.reject_value(name, *index); });
  if (subject.holds != ScannedTensor::kScales) return;
  const auto add = [&](const char* kind, int64_t count) {
    findings.add(rules::kBadScale.about(kind), name,
                 "{} has a {} scale in {} of its {} places. Quantize or download the model again.",
                 place, kind, count, element_count(subject.tensor.shape));
  };
  if (contents.zeros > 0) add("zero", contents.zeros);
  if (contents.negatives > 0 && !(signed_scales && could_be_signed(subject)))
    add("negative", contents.negatives);
  if (std::isinf(contents.range.high)) {
    findings.add(
        rules::kNonFinite, name,
        "{} holds the exponent 255, which is NaN. The model is damaged; download or export "
        "it again.",
        place);
  }
}

// A quantizer gives every part of an all-zero weight the same placeholder scale, or gives it the
// one scale of the layers that it is fused with. If the codes were lost instead, the scales still
// differ, or the only scale is neither of those.
bool has_placeholder_scales(const Checkpoint& checkpoint, const QuantizedLayer& layer) {
  if (!has_grid(layer)) return false;
  const std::string name = layer.tensor(TensorRole::kScales).name;
  const Tensor scales = checkpoint.read(name);
  const auto shares_scale = [&](const TensorInfo& other) {
    return other.name != name &&
           other.name.starts_with(name.substr(0, layer.module.rfind('.') + 1)) &&
           checkpoint.identical(name, other.name);
  };
  if (element_count(scales.shape()) == 1 && is_weight_type(scales.dtype()))
    return load_float(scales.dtype(), scales.row(0), 0) == epsilon_of(scales.dtype()) ||
           std::ranges::any_of(checkpoint.tensors(), shares_scale);
  const std::span<const std::byte> bytes = scales.bytes();
  const auto size = static_cast<size_t>(size_of(scales.dtype()));
  return std::ranges::equal(bytes.subspan(size), bytes.first(bytes.size() - size));
}

// Finds values that are valid but that no working model has, such as all-zero tensors.
void report_implausible_values(const Checkpoint& checkpoint, const ScannedTensor& subject,
                               const Contents& contents, Findings& findings) {
  const auto& [tensor, holds, layer, must_be_nonzero] = subject;
  const std::string place = checkpoint.place_of(tensor.name);
  if (!contents.unreadable.empty() || tensor.bytes() == 0) return;
  const bool is_matrix =
      holds == ScannedTensor::kValues && tensor.shape.size() > 1 && !tensor.name.ends_with("bias");
  bool zero_in_source = false;
  if (!contents.written && !contents.has_zero_run && holds == ScannedTensor::kCodes) {
    findings.attempt(rules::kInconsistentLayer, tensor.name,
                     [&] { zero_in_source = has_placeholder_scales(checkpoint, *layer); });
  }
  if (zero_in_source) {
    findings.add(
        rules::kUnwritten.as(Severity::kWarning), tensor.name,
        "{} is all zero, and its scales suggest that it was zero before it was quantized. If "
        "that was not intended, check the source model.",
        place);
  } else if (!contents.written &&
             (must_be_nonzero || is_matrix || holds == ScannedTensor::kCodes)) {
    findings.add(
        rules::kUnwritten.as(must_be_nonzero || contents.has_zero_run ? Severity::kFault
                                                                      : Severity::kWarning),
        tensor.name,
        "{} is all zero, as if it had never been written. Download or export it again.", place);
  } else if (contents.has_zero_run) {
    findings.add(rules::kUnwritten.about("gap"), tensor.name,
                 "{} has a long run of zero bytes, which quantized weights never have. A part of "
                 "the file was not written; download or copy it again.",
                 place);
  }
  if (layer == nullptr) return;
  const Grid& grid = layer->scheme().grid;
  const Range& range = contents.range;
  if (holds != ScannedTensor::kScales && (range.low < grid.min() || range.high > grid.max())) {
    findings.add(rules::kBadCodes, tensor.name,
                 "{} has values from {} to {}, although the config says {} bits. Check that it "
                 "belongs to these weights.",
                 place, range.low, range.high, grid.bits);
  }
  if (contents.subnormals > 0) {
    findings.add(rules::kSubnormalScale, tensor.name,
                 "{} has a subnormal scale (below 2^-6) for {} of its {} groups. vLLM's Marlin "
                 "kernel, which runs NVFP4 on most GPUs, can read those groups' weights as zero. "
                 "If they matter, quantize the source model again with `burnish compress`.",
                 place, contents.subnormals, element_count(tensor.shape));
  }
  const float largest = range.magnitude() * grid.max();
  if (holds == ScannedTensor::kScales && grid.scaling != Scaling::kNested &&
      std::isfinite(range.high) && largest > kLargestWeight) {
    findings.add(
        rules::kBadScale.about("huge"), tensor.name,
        "{} has a scale of {:.3g}, far beyond any model's weights. Quantize or download the "
        "model again.",
        place, range.magnitude());
  }
}

}  // namespace

bool must_be_finite(const TensorInfo& tensor) {
  const std::string leaf = tensor.name.substr(tensor.name.rfind('.') + 1);
  return is_float_type(tensor.dtype) &&
         (leaf == "weight" || leaf == "bias" || leaf.find("scale") != std::string::npos ||
          leaf.find("_proj") != std::string::npos);
}

void scan_values(Context& context, const Checkpoint& checkpoint, const Source* source,
                 const LayerIndex& layer_index, Findings& findings) {
  std::map<std::string, ScannedTensor> by_name = subjects_of(checkpoint, source);
  if (source != nullptr) mark_needed(*source, layer_index, by_name);
  std::vector<ScannedTensor> subjects;
  for (const auto& [name, subject] : by_name) {
    subjects.push_back(subject);
    context.log.expect(slab_pass_cost(element_count(subject.tensor.shape)));
  }
  context.log.begin("reading the weights");
  const std::vector<Contents> contents = scan_tensors(context, checkpoint, subjects);
  bool signed_scales = false;
  for (size_t i = 0; i < subjects.size(); ++i)
    signed_scales = signed_scales || shows_signed_scales(subjects[i], contents[i]);
  for (size_t i = 0; i < subjects.size(); ++i) {
    report_invalid_values(checkpoint, subjects[i], contents[i], signed_scales, findings);
    report_implausible_values(checkpoint, subjects[i], contents[i], findings);
  }
  if (source == nullptr || findings.ruin() != nullptr) return;
  for (const StoredWeight* weight : source->weights->quantized()) {
    const QuantizedLayer& layer = *weight->layer;
    if (layer.format().verify == nullptr) continue;
    findings.attempt(rules::kInconsistentLayer, layer.module,
                     [&] { layer.format().verify(context.host, checkpoint, layer); });
  }
}

void warn_of_inherited_faults(Context& context, const Source& source) {
  if (!context.ranks.is_first()) return;
  Findings findings;
  Log guesses;
  skim_side_files(source.checkpoint().folder(), findings);
  audit_completeness(source, index_layers(source, guesses), findings);
  for (const Findings::Entry& entry : findings.entries()) {
    // Planning has already reported on the tied head.
    if (entry.rule.severity == Severity::kFault && !entry.rule.code.starts_with("tied-head"))
      context.log.warn("The source has a fault, which its output will have too: {}", entry.message);
  }
}

void require_sound(Context& context, const Source& written) {
  const Checkpoint& checkpoint = written.checkpoint();
  std::vector<ScannedTensor> subjects;
  for (const auto& [name, subject] : subjects_of(checkpoint, &written)) {
    const bool floats =
        subject.holds != ScannedTensor::kAnything && is_float_type(subject.tensor.dtype);
    if (floats || subject.holds == ScannedTensor::kScales) subjects.push_back(subject);
  }
  subjects = context.ranks.assigned_items(std::move(subjects), [](const ScannedTensor& subject) {
    return element_count(subject.tensor.shape);
  });
  const std::vector<Contents> contents = scan_tensors(context, checkpoint, subjects);
  Findings findings;
  for (size_t i = 0; i < subjects.size(); ++i)
    report_invalid_values(checkpoint, subjects[i], contents[i], /*signed_scales=*/true, findings);
  if (context.ranks.is_first() && !written.weights->quantized().empty()) {
    Log guesses;
    const LayerIndex layer_index = index_layers(written, guesses);
    audit_config(written, findings);
    audit_lists(written, layer_index, findings);
    audit_layers(written, layer_index, findings);
  }
  if (const Findings::Entry* ruin = findings.ruin()) throw InputError("{}", ruin->message);
  for (const Findings::Entry& entry : findings.entries()) {
    if (entry.rule.severity != Severity::kFault) continue;
    context.log.warn("The output has a fault, {}, in {}. `burnish check` explains it.",
                     entry.rule.code, list_of(entry.subjects, 2));
  }
}

}  // namespace burnish
