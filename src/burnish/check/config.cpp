// Checks the quantization config against what compressed-tensors accepts, and against the tensors.

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"
#include "check/audit.h"
#include "model/name_rules.h"
#include "quant/names/spelling.h"
#include "runtimes/expert_layout.h"
#include "runtimes/vllm_lists.h"

namespace burnish {
namespace {

using Names = std::vector<std::string>;

bool is_compressed_tensors(const QuantizationConfig& config) {
  return config.dialect == &kCompressedTensorsDialect;
}

Json::Members groups_of(const Source& source) {
  const Json section = quantization_section(source.checkpoint().config());
  return section["config_groups"].or_else(Json::object({})).members();
}

void audit_keys(const Json& object, const Names& known, const std::string& path,
                Findings& findings) {
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(known, key) > 0) continue;
    findings.add(rules::kRefusedKey, fmt::format("{}.{}", path, key),
                 "{} is a key that compressed-tensors refuses, so vLLM and transformers refuse it "
                 "too. The nearest known key is {}.",
                 value.place(), nearest(key, known));
  }
}

void audit_arguments(const Json& args, const std::string& path, Findings& findings) {
  if (!args.is_object()) return;
  audit_keys(args,
             {"num_bits", "type", "symmetric", "group_size", "strategy", "block_structure",
              "dynamic", "actorder", "scale_dtype", "zp_dtype", "observer", "observer_kwargs"},
             path, findings);
  const Rule older = rules::kRefusedKey.as(Severity::kNote);
  const Json order = args["actorder"];
  if (order.equals(true) || order.equals("group") || order.equals("dynamic")) {
    findings.add(rules::kRefusedKey.about("actorder"), path + ".actorder",
                 "{} is {}, which compressed-tensors has dropped and now refuses.", order.place(),
                 order.dump());
  } else if (order.is_string() && args["group_size"].is_null()) {
    findings.add(older.about("actorder"), path + ".actorder",
                 "{} is set without groups, which compressed-tensors 0.15 and 0.16 refuse.",
                 order.place());
  }
  // NVFP4 and MX need `scale_dtype`, and are newer than those releases anyway.
  if (!args["scale_dtype"].is_null()) return;
  for (const char* key : {"scale_dtype", "zp_dtype"}) {
    if (!args.contains(key)) continue;
    findings.add(older.about("types"), fmt::format("{}.{}", path, key),
                 "{} is a key that compressed-tensors before 0.13 refuses. Later releases read it.",
                 args[key].place());
  }
}

// A scale that is still listed among the weights belongs to no layer's scheme.
void audit_leftovers(const Source& source, Findings& findings) {
  const Selector scale(
      R"(re:.*\.((in|out)put_(scale|global_scale|zero_point)|[kv]_scale|weight_global_scale)$)");
  for (const auto& [name, weight] : source.weights->all()) {
    if (weight.layer || !scale.matches(name, "")) continue;
    findings.add(rules::kStrayScale, name,
                 "{} is a scale for which the config has no scheme. Either the config lost that "
                 "scheme, or the tensor is left over.",
                 source.checkpoint().place_of(name));
  }
}

std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// Checks the layers that no model family uses. Parameters has already checked the others.
void audit_other_layers(const Source& source, Findings& findings) {
  const QuantizationConfig& config = source.weights->quantization();
  std::set<std::string> ignored;
  for (const Selector& entry : *config.ignore) ignored.insert(without_prefixes(entry.text()));
  std::set<std::string> linear_leaves = {"lm_head"};
  for (const StoredWeight* weight : source.weights->quantized())
    linear_leaves.insert(leaf_of(weight->layer->module));
  const Selector embeddings = usual_pattern(Role::kEmbedding);
  const Selector routers = usual_pattern(Role::kRouter);
  const Selector mtp_layers = usual_pattern(Role::kMtp);

  for (const auto& [name, weight] : source.weights->all()) {
    const bool used_by_family = source.model && source.model->parameters().uses(name);
    if (used_by_family || weight.shape.size() != 2 || !name.ends_with(".weight")) continue;
    const std::string module = without_weight(name);
    const auto matches_layer = [&](const Selector& entry) { return entry.matches(module, ""); };
    if (weight.layer) {
      if (std::ranges::none_of(*config.ignore, matches_layer)) continue;
      findings.add(
          rules::kQuantizedButIgnored, module,
          "{}: {} is quantized, but `ignore` matches it, so runtimes expect dense weights.",
          source.checkpoint().place(), module);
      continue;
    }
    // Embeddings and routers are not Linear modules in transformers, and vLLM keeps both dense by
    // default.
    if (matches_layer(embeddings) || matches_layer(routers)) continue;
    const std::string bare = without_prefixes(module);
    const auto claimed = [&](const std::string& spelling) { return *config.claims(spelling); };
    const Names spellings = {module, bare, "model." + bare, "model." + module};
    if (ignored.contains(bare) || !std::ranges::all_of(spellings, claimed)) continue;
    const bool is_linear = linear_leaves.contains(leaf_of(module)) || module.ends_with("proj") ||
                           matches_layer(mtp_layers);
    findings.add(rules::kDenseNotIgnored.as(is_linear ? Severity::kFault : Severity::kWarning),
                 module, "{}: {} is dense, but is not in `ignore`.{} runtimes expect it quantized.",
                 source.checkpoint().place(), module, is_linear ? " So" : " If it is a Linear,");
  }
}

void audit_left_dense(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  const Names& entries = source.weights->quantization().left_dense;
  if (entries.empty()) return;  // Loaders then infer it from the tensors.
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
    for (const LinearLayer& layer : set) {
      const std::string bare = without_prefixes(layer.name);
      const auto names = [&](const std::string& entry) { return without_prefixes(entry) == bare; };
      const auto matches_layer = [&](const std::string& entry) {
        return names(entry) || layer.name.find(entry) != std::string::npos ||
               ::fnmatch(entry.c_str(), layer.name.c_str(), 0) == 0;
      };
      const bool quantized = layer.weight.weight().layer.has_value();
      if (quantized && std::ranges::any_of(entries, names)) {
        findings.add(rules::kQuantizedButIgnored, layer.name,
                     "{}: {} is quantized, but the config lists it as left dense.",
                     source.checkpoint().place(), layer.name);
      } else if (!quantized && std::ranges::none_of(entries, matches_layer)) {
        // This is only a warning, because each tool matches these names differently.
        findings.add(
            rules::kDenseNotIgnored.as(Severity::kWarning), layer.name,
            "{}: {} is dense, but the config does not list it among the unquantized layers.",
            source.checkpoint().place(), layer.name);
      }
    }
  }
}

// Returns the names under which vLLM looks up the scheme of fused layers: the fused module's name,
// and the first layer's.
std::vector<std::string> names_in_vllm(const Source& source, const std::vector<LinearLayer>& set) {
  const std::optional<LayerFacts> facts = source.architecture.layer(set[0].stored_name);
  return facts && facts->is_exact ? facts->vllm_names : std::vector{set[0].name};
}

void audit_overlaps(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  const QuantizationConfig& config = source.weights->quantization();
  if (groups_of(source).size() < 2) return;
  const VllmLists lists(quantization_section(source.checkpoint().config()), source.architecture);
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
    if (is_later_expert(set[0].name)) continue;
    const std::optional<Encoding> intended = config.encoding_of(set[0].name, kLinearClass);
    const QuantizationConfig::Entry* taken = lists.target(names_in_vllm(source, set), kLinearClass);
    if (!set[0].weight.weight().layer || !intended || taken == nullptr ||
        taken->encoding == *intended)
      continue;
    findings.add(rules::kAmbiguousTargets, set[0].name,
                 "{}: {} is stored as {}, but vLLM matches it with the target \"{}\", which is {}.",
                 source.checkpoint().place(), set[0].name, intended->description(),
                 taken->selector.text(), taken->encoding.description());
  }
}

}  // namespace

void audit_config(const Source& source, Findings& findings) {
  if (!is_compressed_tensors(source.weights->quantization())) return;
  for (const auto& [name, group] : groups_of(source)) {
    if (!group.is_object()) continue;
    audit_keys(group, {"targets", "weights", "input_activations", "output_activations", "format"},
               name, findings);
    for (const char* operand : {"weights", "input_activations", "output_activations"})
      audit_arguments(group[operand], fmt::format("{}.{}", name, operand), findings);
  }
  const Json section = quantization_section(source.checkpoint().config());
  audit_arguments(section["kv_cache_scheme"], "kv_cache_scheme", findings);
  const Json status = section["quantization_status"];
  if (!source.weights->quantized().empty() && !status.equals("compressed")) {
    findings.add(
        rules::kWrongStatus, "quantization_status",
        "{} is {}, but the layers are compressed, so transformers looks for dense weights.",
        status.place(), status.dump());
  }
  audit_leftovers(source, findings);
}

void audit_lists(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  if (!is_compressed_tensors(source.weights->quantization()))
    return audit_left_dense(source, layer_index, findings);
  audit_other_layers(source, findings);
  audit_overlaps(source, layer_index, findings);
}

}  // namespace burnish
