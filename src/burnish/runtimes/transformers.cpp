// transformers dequantizes a compressed-tensors checkpoint in a hook on the model's outermost
// module. Calls that go to an inner module, such as `SentenceTransformer.encode` and Whisper's
// `generate`, never reach the hook, and some architectures fail even earlier on a packed layer.
// With `kDequantizeKey` in the config, transformers dequantizes the weights as it loads them. vLLM
// ignores the key.

#include <algorithm>

#include "quant/configs/sparsity_config.h"
#include "runtimes/recorded_runtime.h"

namespace burnish {
namespace {

constexpr const char* kDequantizeKey = "dequantize";

// Whether the model's usual calls go to an inner module.
bool bypasses_decoding_hook(const Source& source) {
  const Json& config = source.checkpoint().config();
  const std::string& name = source.architecture.class_name();
  const bool generates = name.empty() || name.ends_with("ForCausalLM") ||
                         name.ends_with("ForConditionalGeneration") ||
                         name.ends_with("LMHeadModel");
  return !generates || source.is_sentence_model || config["is_encoder_decoder"].equals(true) ||
         config.contains("thinker_config");
}

// These rules hold for every architecture. Each returns a clause that says what is wrong, or "".

std::string ragged_blocks(const QuantizedLayer& layer) {
  const Scheme& scheme = layer.scheme();
  if (scheme.strategy != Strategy::kBlock) return "";
  const Shape parts = layer.scales_shape();
  const bool whole = layer.rows % scheme.block_rows == 0 && layer.columns % scheme.group_size == 0;
  if (whole && (parts[1] > 1 || parts[0] == 1)) return "";
  return fmt::format(
      "compressed-tensors guesses the blocks of {}, [{}, {}], from the shape of its scales",
      layer.module, layer.rows, layer.columns);
}

std::string ragged_inputs(const QuantizedLayer& layer) {
  const auto& inputs = layer.encoding.inputs;
  if (!inputs || inputs->divides(layer.columns)) return "";
  return fmt::format("the {} input channels of {} do not split into {}", layer.columns,
                     layer.module, inputs->granularity());
}

std::string packed_embedding(const QuantizedLayer& layer) {
  if (!layer.is_embedding() || !layer.format().name.ends_with("pack-quantized")) return "";
  return fmt::format("the embedding {} is packed", layer.module);
}

std::string old_layout(const QuantizedLayer& layer) {
  if (layer.encoding.format != &kPaddedPackQuantizedFormat) return "";
  return fmt::format("the packed words of {} are padded, as before compressed-tensors 0.18",
                     layer.module);
}

std::string dropped_layout(const QuantizedLayer& layer) {
  if (layer.encoding.format != &kMarlin24Format && !layer.scattered) return "";
  return fmt::format("compressed-tensors has dropped {}", layer.scattered ? "g_idx" : "marlin-24");
}

class TransformersJudge final : ArchitectureJudge {
 public:
  TransformersJudge(const RuntimeView& view, const RecordedRuntime& runtime)
      : ArchitectureJudge(
            view, runtime,
            view.is_compressed_tensors() && view.section[kDequantizeKey].equals(true)) {}

  std::vector<Limit> run() {
    judge_architecture();
    // Other quantization formats have their own loaders.
    if (!view_.is_compressed_tensors()) return limits_;
    judge_config();
    apply(kMisreads, "ragged blocks", ragged_blocks);
    apply(kRefuses, "ragged inputs", ragged_inputs);
    apply(kRefuses, "packed embedding", packed_embedding);
    apply(kMisreads, Limit::kPadded, old_layout);
    apply(kRefuses, Limit::kScattered, dropped_layout);
    apply(kMisreads, "unusual experts", std::bind_front(&TransformersJudge::unusual_experts, this));
    apply(kLoads, "skipped inputs", std::bind_front(&TransformersJudge::skipped_inputs, this));
    if (!view_.sets.empty() && !dequantizes_ && bypasses_decoding_hook(view_.source)) {
      limits_.push_back(
          {kLoads, Limit::kUsage, kConfigFile,
           "In transformers, run `model.hf_quantizer.compressor.decompress_model(model)` once "
           "before calls such as `generate` and `encode`. In sentence-transformers, that `model` "
           "is the attribute `transformers_model`."});
    }
    return limits_;
  }

 private:
  using enum LoadOutcome;

  // transformers fails here because it applies the scheme to other tensors too, and it picks only
  // one of a config's schemes for those.
  void judge_storage(LoadOutcome outcome, const std::string& module,
                     const std::string& scheme) override {
    const bool asymmetric = storage_kind(*view_.encoding_of(module), view_.method) == "asymmetric";
    if (outcome != kRefuses || asymmetric || !view_.has_several_encodings)
      return ArchitectureJudge::judge_storage(outcome, module, scheme);
    add_unknown("unknown storage", module,
                fmt::format("it fails on {} alone, but may not fail on a mix of schemes", scheme));
  }

  void judge_quantized_layout(const std::string& experts) override {
    const std::string& type = architecture_.experts().text_type;
    if (type.empty() || text_config_of(view_.config)["model_type"].equals(type)) return;
    add(kMisreads, "expert layout", experts, experts,
        fmt::format("it stacks quantized experts only if `text_config` has the model type \"{}\"",
                    type),
        true);
  }

  // If transformers has no conversion rule for an architecture, it leaves the stacked experts
  // randomly initialized.
  void judge_dense_experts() override {
    ArchitectureJudge::judge_dense_experts();
    const Json stacks = view_.section[kSourceExperts]["stacks"];
    if (stacks.is_empty() || !architecture_.experts().dense_layouts.empty()) return;
    add(kMisreads, "quantized experts", kConfigFile, "this checkpoint, most likely",
        "it keeps experts in stacks, and is not known to stack this architecture's quantized ones");
  }

  void judge_lists() override {
    const QuantizationConfig config = kCompressedTensorsDialect.read(view_.section);
    for (const auto& [layer, facts] : layers_with_facts()) {
      const std::string& name = facts.transformers_name;
      const bool is_linear = facts.kind == LayerFacts::kLinear;
      if (name.empty() || (!is_linear && facts.kind != LayerFacts::kEmbedding)) continue;
      const char* class_name = is_linear ? kLinearClass : kEmbeddingClass;
      const std::optional<Encoding> found =
          config.ignores(name, class_name) ? std::nullopt : config.encoding_of(name, class_name);
      const Encoding* stored = view_.encoding_of(layer->stored_name);
      const bool agrees = stored == nullptr ? !found : found == *stored;
      if (!agrees) add_list_outcome(kMisreads, layer->stored_name, name);
    }
  }

  void judge_config() {
    const auto report = [&](LoadOutcome outcome, const char* topic, const std::string& reason) {
      add(outcome, topic, kConfigFile, "this checkpoint", reason);
    };
    if (has_mixed_experts())
      report(kMisreads, "mixed experts", "it dequantizes all experts with one scheme");
    if (const std::string experts = partly_dense_experts(); !experts.empty()) {
      report(kMisreads, "partly dense experts",
             fmt::format("it stacks all of {}, and only some of them are quantized", experts));
    }
    if (dequantizes_ && view_.has_several_encodings) {
      report(kMisreads, "mixed schemes",
             fmt::format("with `{}`, it dequantizes all layers with one scheme", kDequantizeKey));
    }
    if (view_.rotates) report(kMisreads, "rotations", "it ignores the online rotations");
    if (view_.sets.empty() && view_.attention && !view_.attention->covers(kQueries))
      report(kRefuses, "cache alone", "only its KV cache is quantized");
    if (read_sparse_format(view_.section) != nullptr)
      report(kMisreads, "bitmasks", "it no longer reads bitmask formats");
  }

  // Adds a limit for each quantized layer in which `rule` finds something wrong.
  void apply(LoadOutcome outcome, std::string_view topic,
             const std::function<std::string(const QuantizedLayer&)>& rule) {
    const std::string start =
        outcome == kLoads ? "transformers gives slightly different results from `burnish eval`"
                          : runtime_.what_it_does(outcome) + " this checkpoint";
    for (const std::vector<QuantizedLayer>& set : view_.sets) {
      for (const QuantizedLayer& layer : set) {
        const std::string reason = is_later_expert(layer.module) ? "" : rule(layer);
        if (reason.empty()) continue;
        limits_.push_back({outcome, topic, layer.module, fmt::format("{}: {}.", start, reason)});
      }
    }
  }

  // transformers dequantizes such experts itself, as it stacks them.
  [[nodiscard]] bool is_stacked_on_load(const std::string& module) const {
    if (!is_expert(module)) return false;
    const std::optional<LayerFacts> facts = architecture_.layer(module);
    return !facts || facts->kind == LayerFacts::kStacked;
  }

  // The facts about an architecture cover its experts' formats, but not the shapes of their scales.
  [[nodiscard]] std::string unusual_experts(const QuantizedLayer& layer) const {
    if (!is_stacked_on_load(layer.module)) return "";
    const std::string_view storage = storage_kind(layer.encoding, view_.method);
    const bool fails = storage == "fp8" ? layer.scheme().group_size > 0
                                        : storage != "packed" && !architecture_.layer(layer.module);
    if (!fails) return "";
    return "it dequantizes experts from schemes such as FP8_DYNAMIC and W4A16, but not from " +
           layer.scheme().description();
  }

  [[nodiscard]] std::string skipped_inputs(const QuantizedLayer& layer) const {
    if (!layer.encoding.inputs) return "";
    if (dequantizes_)
      return "it dequantizes the weights as it loads them, and does not quantize activations";
    return is_stacked_on_load(layer.module) ? "it does not quantize the activations of experts"
                                            : "";
  }

  [[nodiscard]] bool has_mixed_experts() const {
    const Encoding* first = nullptr;
    for (const std::vector<QuantizedLayer>& set : view_.sets) {
      if (!is_expert(set[0].module)) continue;
      if (first == nullptr) first = &set[0].encoding;
      if (set[0].encoding != *first && is_stacked_on_load(set[0].module)) return true;
    }
    return false;
  }

  // Returns the first module that stacks dense experts with quantized ones, or "".
  [[nodiscard]] std::string partly_dense_experts() const {
    // For a quantized Llama 4, transformers builds separate layers for each expert.
    if (runtime_.dense_experts_outcome(architecture_, {}, "packed") == kLoads) return "";
    for (const LinearLayer* layer : view_.layer_index.layers()) {
      const std::string& module = layer->stored_name;
      if (!is_expert(module) || layer->role == Role::kMtp || view_.encoding_of(module) != nullptr)
        continue;
      if (!view_.dense_experts.contains(experts_of(module)) && is_stacked_on_load(module))
        return experts_of(module);
    }
    return "";
  }
};

class Transformers final : public RecordedRuntime {
 public:
  Transformers() : RecordedRuntime(kTransformers) {}

  [[nodiscard]] std::vector<Limit> limits(const RuntimeView& view) const override {
    return TransformersJudge(view, *this).run();
  }

  [[nodiscard]] FindingKind finding_for(const Limit& /*limit*/, bool /*required*/) const override {
    return {"transformers-limit", Severity::kWarning};
  }

  [[nodiscard]] Priority priority(const Architecture&) const override { return kMayBeRequired; }

  [[nodiscard]] LayerNames must_stay_dense(const PlannedLayers& planned) const override {
    return failing_layers(planned, should_dequantize(planned)).value_or(LayerNames());
  }

  // Beside quantized layers, transformers raises no error, up to at least 5.21, and leaves the
  // experts randomly initialized.
  [[nodiscard]] LoadOutcome dense_experts_outcome(const Architecture& model,
                                                  const ExpertLayout& layout,
                                                  std::string_view storage) const override {
    const LoadOutcome outcome = RecordedRuntime::dense_experts_outcome(model, layout, storage);
    return storage == kDenseStorage ? outcome : std::min(outcome, LoadOutcome::kMisreads);
  }

  void adapt_config(const PlannedLayers& planned, Json& config) const override {
    if (should_dequantize(planned))
      config = with_quantization(config, quantization_section(config).with(kDequantizeKey, true));
    const std::string& type = planned.source.architecture.experts().text_type;
    if (planned.quantizes_experts && !type.empty()) config = with_recorded_text_type(config, type);
  }

 private:
  // Whether the output gets `kDequantizeKey`. transformers would dequantize all layers with one
  // scheme, so an output with several never does.
  [[nodiscard]] bool should_dequantize(const PlannedLayers& planned) const {
    if (planned.sets.empty() || planned.quantizes_attention) return false;
    const Encoding& encoding = planned.sets[0][0].encoding;
    const std::string_view storage = storage_kind(encoding, kCompressedTensorsDialect.method);
    const Architecture& architecture = planned.source.architecture;
    const auto differs = [&](const std::vector<QuantizedLayer>& set) {
      return set[0].encoding != encoding || set[0].is_embedding();
    };
    if (std::ranges::any_of(planned.sets, differs) || !architecture.can_dequantize(storage))
      return false;
    const auto needs_dequantizing = [&](const std::vector<QuantizedLayer>& set) {
      const std::string& module = set[0].module;
      const std::optional<LayerFacts> facts =
          is_expert(module) ? std::nullopt : architecture.layer(module);
      return facts &&
             layer_outcome(module, *facts, storage, true) < facts->failures->outcome(id, storage);
    };
    return bypasses_decoding_hook(planned.source) ||
           architecture.failures().outcome(id, storage) != LoadOutcome::kLoads ||
           std::ranges::any_of(planned.sets, needs_dequantizing);
  }
};

}  // namespace

const InferenceRuntime& transformers_runtime() {
  static const Transformers kRuntime;
  return kRuntime;
}

}  // namespace burnish
