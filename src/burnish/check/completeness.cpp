// Finds tensors that are duplicated, unused or missing.

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "check/audit.h"
#include "model/families/family.h"

namespace burnish {
namespace {

// Maps each block's number to its tensors' names, without the prefix and the number.
using Blocks = std::map<int64_t, std::set<std::string>>;

Json text_setting(const Source& source, const char* key) {
  const Json& config = source.checkpoint().config();
  return config["text_config"][key].or_else(config[key]);
}

void audit_tie(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  const std::string place = source.checkpoint().place();
  if (const auto& names = source.checkpoint().head_as_embedding()) {
    return findings.add(rules::kTiedHeadOnly, names->head,
                        "{}: the tied embedding is stored only as `{}`. transformers accepts this "
                        "name, but vLLM needs `{}`.",
                        place, names->head, names->embedding);
  }
  const std::optional<StoredTiedHead> tie = find_stored_tied_head(source, layer_index);
  if (!tie) return;
  const auto& [head, embedding, identical] = *tie;
  if (!identical) {
    findings.add(rules::kTiedHeadDiffers, head->name,
                 "{}: the config ties `{}` to `{}`, but they differ, so runtimes disagree on which "
                 "to use.",
                 place, head->name, embedding->name);
  } else {
    findings.add(rules::kTiedHeadRepeated.with(source.model ? repairs::kDropHead : repairs::kNone),
                 head->name, "{}: `{}` repeats `{}`, to which it is tied, and takes {}.", place,
                 head->name, embedding->name, byte_size(head->bytes()));
  }
}

// Embedding models often keep the class name of the language model that they were trained from.
// They are saved from its base model, which has no prefix, or by sentence-transformers.
bool is_embedding_model(const Model& model) {
  const std::string& embedding = model.spec().embedding;
  const std::string stored = model.parameters().stored_name(embedding);
  return stored != embedding || stored == "language_model.embed_tokens" ||
         stored == "text_model.embed_tokens" ||
         fs::exists(model.checkpoint().folder() / "modules.json");
}

void audit_head(const Model& model, Findings& findings) {
  const DecoderSpec& spec = model.spec();
  if (spec.has_head) return;
  const std::string place = model.checkpoint().place();
  const std::string head = spec.head.name + ".weight";
  if (spec.task_class.empty() && !is_embedding_model(model)) {
    return findings.add(rules::kMissingTensor, head,
                        "{} has no tensor `{}`, and its config describes a language model whose "
                        "head is not tied. It can compute embeddings, but not text. Check that the "
                        "weights are complete.",
                        place, head);
  }
  findings.add(rules::kNoHead, head, "{} has no language model head, so it cannot generate text.",
               place);
  const auto in_task_head = [&](const auto& entry) {
    return model.parameters().in_task_head(entry.first);
  };
  if (spec.task_class.find("For") != std::string::npos &&
      std::ranges::none_of(model.parameters().weights().all(), in_task_head)) {
    findings.add(rules::kMissingTensor.about("head").as(Severity::kWarning), spec.task_class,
                 "{} is a {}, but has no weights for that task's head. Check that the weights are "
                 "complete.",
                 place, spec.task_class);
  }
}

void audit_unused(const Source& source, Findings& findings) {
  const std::set<std::string> strays = findings.subjects_of(repairs::kDropTensors);
  const Parameters& parameters = source.model->parameters();
  // GPTQ's writers give every layer a bias of zeros.
  const bool pads_biases = source.weights->quantization().dialect == &kGptqDialect;
  for (const auto& [name, weight] : source.weights->all()) {
    if (parameters.uses(name) || parameters.in_task_head(name) || strays.contains(name)) continue;
    const bool is_lost = !pads_biases && name.ends_with(".bias") &&
                         parameters.uses(name.substr(0, name.rfind('.')) + ".weight");
    findings.add(rules::kUnusedTensor.as(is_lost ? Severity::kFault : Severity::kNote), name,
                 "{}: `{}` is not part of the model that the config describes.",
                 source.checkpoint().place(), name);
  }
}

// Groups the blocks by the prefix before the first number in a name, such as "model.layers.".
std::map<std::string, Blocks> find_blocks(const Source& source) {
  std::map<std::string, Blocks> stacks;
  const auto add = [&](const std::string& name) {
    for (size_t start = name.find('.') + 1; start != 0; start = name.find('.', start) + 1) {
      const size_t end = name.find_first_not_of("0123456789", start);
      if (end == std::string::npos || end == start || end - start > 4 || name[end] != '.') continue;
      stacks[name.substr(0, start)][std::stoll(name.substr(start))].insert(name.substr(end));
      return;
    }
  };
  for (const auto& entry : source.weights->all()) add(entry.first);
  for (const auto& entry : source.weights->cache_scales()) add(entry.first);
  return stacks;
}

// Whether a list in the config, such as `layer_types`, gives a block a kind that no other has.
bool is_one_of_a_kind(const Source& source, int64_t block) {
  for (const auto& [key, list] : text_config_of(source.checkpoint().config()).members()) {
    if (!list.is_array() || !key.ends_with("_types")) continue;
    const std::vector<Json> kinds = list.items();
    const auto is_alike = [&](const Json& kind) { return kind.equals(kinds[block]); };
    if (block < std::ssize(kinds) && std::ranges::count_if(kinds, is_alike) == 1) return true;
  }
  return false;
}

// Blocks may differ by design, but a single block rarely lacks a tensor that all the others have.
void audit_stack(const Source& source, const std::string& prefix, const Blocks& blocks,
                 Findings& findings) {
  std::map<std::string, size_t> counts;
  for (const auto& block : blocks) {
    for (const std::string& rest : block.second) ++counts[rest];
  }
  for (const auto& [number, own] : blocks) {
    const auto is_unique = [&](const std::string& rest) { return counts.at(rest) == 1; };
    if (blocks.size() < 2 || std::ranges::any_of(own, is_unique)) continue;
    const bool at_an_end = number == blocks.begin()->first || number == blocks.rbegin()->first;
    for (const auto& [rest, count] : counts) {
      if (count + 1 < blocks.size() || own.contains(rest)) continue;
      if (is_one_of_a_kind(source, number)) break;
      const std::string name = fmt::format("{}{}{}", prefix, number, rest);
      findings.add(rules::kMissingTensor.as(at_an_end ? Severity::kWarning : Severity::kFault),
                   name,
                   "{} has no `{}`, although every other block has such a tensor. Check that the "
                   "weights are complete.",
                   source.checkpoint().place(), name);
    }
  }
}

void audit_blocks(const Source& source, Findings& findings) {
  const std::string place = source.checkpoint().place();
  std::map<std::string, Blocks> stacks = find_blocks(source);
  std::erase_if(stacks, [](const auto& stack) {
    return !stack.first.ends_with("layers.") && !stack.first.ends_with(".h.") &&
           !stack.first.ends_with(".layer.");
  });
  for (const auto& [prefix, blocks] : stacks) audit_stack(source, prefix, blocks, findings);
  // With several stacks of blocks, the config's count could refer to any of them.
  const int64_t count =
      std::atoll(text_setting(source, "num_hidden_layers").dump().substr(0, 4).c_str());
  for (int64_t i = 0; stacks.size() == 1 && i < count; ++i) {
    const auto& [prefix, blocks] = *stacks.begin();
    if (blocks.contains(i) || (i > blocks.rbegin()->first && source.is_composite())) continue;
    findings.add(
        rules::kMissingTensor.about("block"), prefix + std::to_string(i),
        "{} has no tensor of {}{}, although the config declares {}. Check that the weights "
        "are complete.",
        place, prefix, i, count_of(count, "block"));
  }
}

}  // namespace

void audit_completeness(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  audit_tie(source, layer_index, findings);
  if (source.model) {
    audit_head(*source.model, findings);
    return audit_unused(source, findings);
  }
  if (source.why_no_model.empty()) return;
  const std::string type = source.model_type().substr(0, 80);
  findings.add(
      rules::kUnknownArchitecture, kConfigFile,
      "{} Its layers are identified by their names and compared with one another, so a missing "
      "dense tensor may go unnoticed.",
      find_family(type)
          ? source.why_no_model
          : fmt::format("This version has no model family that describes this \"{}\" model.",
                        type));
  if (source.weights->flaws().any_fatal()) return;
  audit_blocks(source, findings);
  const Json cache = quantization_section(source.checkpoint().config())["kv_cache_scheme"];
  if (source.weights->quantization().dialect == &kCompressedTensorsDialect && !cache.is_null() &&
      source.weights->cache_scales().empty()) {
    findings.add(rules::kMissingTensor.about("cache"), "k_scale",
                 "{} is set, but there is no `k_scale` or `v_scale`. Quantize the model again.",
                 cache.place());
  }
}

}  // namespace burnish
