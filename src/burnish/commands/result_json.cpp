#include "commands/result_json.h"

#include "pipeline/calibration/scoring.h"
#include "runtimes/inference_runtime.h"

namespace burnish {
namespace {

Json evaluation_of(const std::optional<Evaluation>& result) {
  return result ? Json::object(members_of(*result)) : Json();
}

Json similarity_of(const std::optional<OutputSimilarity>& result) {
  if (!result) return {};
  return Json::object({{"rows", result->rows},
                       {"embedding_cosine", result->embedding_cosine},
                       {"score_error", json_of(result->score_error)},
                       {"label_agreement", json_of(result->label_agreement)}});
}

}  // namespace

Json::Members members_of(const Evaluation& result) {
  Json::Members members = {
      {"perplexity", result.perplexity}, {"tokens", result.tokens}, {"rows", result.rows}};
  if (result.kl) {
    members.insert(members.end(), {{"reference_perplexity", *result.reference_perplexity},
                                   {"kl", *result.kl},
                                   {"top1_agreement", *result.top1_agreement}});
  }
  if (result.image_kl) members.emplace_back("image_kl", *result.image_kl);
  if (!result.verdict.empty()) {
    members.insert(members.end(),
                   {{"verdict", result.verdict}, {"verdict_text", result.verdict_text}});
  }
  return members;
}

Json::Members members_of(const CompressResult& result) {
  Json::Members expert_tokens;
  for (const auto& [name, counts] : result.expert_tokens)
    expert_tokens.emplace_back(name, Json::array_of(counts));
  return {{"scheme", Json::text(result.scheme)},
          {"method", result.method},
          {"group_size", result.group_size},
          {"input_bytes", result.input_bytes},
          {"output_bytes", result.output_bytes},
          {"dense_bytes", result.dense_bytes},
          {"quantized_layers", result.quantized_layers},
          {"encodings", json_of(result.encodings)},
          {"bits_per_weight", result.bits_per_weight},
          {"weight_error", result.weight_error},
          {"calibration_rows", result.calibration_rows},
          {"calibration_tokens", result.calibration_tokens},
          {"evaluation", evaluation_of(result.evaluation)},
          {"similarity", similarity_of(result.similarity)},
          {"expert_tokens", Json::object(expert_tokens)},
          {"pruned_layers", result.pruned_layers},
          {"sparsity", result.sparsity},
          {"sparse_format", result.sparse_format.empty() ? "dense" : result.sparse_format},
          {"sparse_layers", result.sparse_layers},
          {"training_steps", result.training_steps},
          {"training_loss", json_of(result.training_loss)},
          {"runtimes", json_of(result.runtimes)},
          {"tensor_parallel_sizes", Json::array_of(result.tensor_parallel_sizes)},
          {"warnings", Json::texts(result.warnings)}};
}

Json::Members members_of(const ConvertResult& result) {
  return {{"input_bytes", result.input_bytes},
          {"output_bytes", result.output_bytes},
          {"encodings", json_of(result.encodings)},
          {"runtimes", json_of(result.runtimes)},
          {"warnings", Json::texts(result.warnings)}};
}

Json::Members members_of(const TrainResult& result) {
  return {{"steps", result.steps},
          {"tokens", result.tokens},
          {"loss", result.losses.back()},
          {"losses", Json::array_of(result.losses)},
          {"sparsity", result.sparsity},
          {"masked_tensors", result.masked_tensors},
          {"output_bytes", result.output_bytes},
          {"evaluation", evaluation_of(result.evaluation)},
          {"warnings", Json::texts(result.warnings)}};
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json::text(text); }

Json json_of(const std::map<std::string, int64_t>& counts) {
  return Json::object({counts.begin(), counts.end()});
}

Json json_of(const std::vector<ModulePlan>& modules) {
  std::vector<Json> items;
  for (const ModulePlan& module : modules) {
    Json::Members members = {
        {"name", module.name}, {"encoding", module.encoding}, {"method", module.method}};
    if (module.weight_error) members.emplace_back("weight_error", *module.weight_error);
    if (module.pruning_error) members.emplace_back("pruning_error", *module.pruning_error);
    items.push_back(Json::object(members));
  }
  return Json::array(items);
}

Json json_of(const Scores& scores) {
  std::vector<Json> bins;
  for (size_t i = 0; i < scores.kl_tokens.size(); ++i) {
    const bool open = i + 1 == scores.kl_tokens.size();
    bins.push_back(Json::object(
        {{"below", open ? Json() : Json(Scores::kl_edge(i))}, {"tokens", scores.kl_tokens[i]}}));
  }
  return Json::object(members_of(scores))
      .with("kl_histogram", Json::array(bins))
      .with("block_errors", Json::array_of(scores.block_errors));
}

}  // namespace burnish
