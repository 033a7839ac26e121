#include "model/task_head.h"

namespace burnish {
namespace {

Tensor pool(Backend& backend, Pooling pooling, const Batch& batch, const Tensor& states) {
  std::vector<Tensor> embeddings;
  for (const auto& [segment, rows] : batch.segment_rows()) {
    const Tensor pooled =
        states.slice_rows(pooling == Pooling::kLastToken ? rows.end - 1 : rows.begin,
                          pooling == Pooling::kFirstToken ? rows.begin + 1 : rows.end);
    embeddings.push_back(ops::sum_runs(backend, states.columns(),
                                       pooled.reshape({1, pooled.rows() * states.columns()}),
                                       1 / static_cast<float>(pooled.rows())));
  }
  return ops::join_rows(backend, embeddings);
}

// Returns nothing unless each of the modules is a linear layer that can read the one before it.
std::vector<Linear> load_layers(Backend& backend, const Model& model,
                                const std::vector<std::string>& modules) {
  const Parameters& parameters = model.parameters();
  std::vector<Linear> layers;
  int64_t inputs = model.spec().head.inputs;
  for (const std::string& module : modules) {
    const StoredWeight* weight = parameters.weights().find(module + ".weight");
    if (weight == nullptr || weight->shape.size() != 2 || weight->shape[1] != inputs ||
        !is_weight_type(weight->dtype))
      return {};
    const StoredWeight* bias = parameters.weights().find(module + ".bias");
    const bool has_bias = bias != nullptr && bias->shape == Shape{weight->shape[0]};
    layers.push_back(parameters.linear(backend, {module, inputs, weight->shape[0], has_bias}));
    inputs = weight->shape[0];
  }
  return layers;
}

}  // namespace

Pooling read_pooling(const Model& model) {
  const fs::path path = model.checkpoint().folder() / "1_Pooling" / "config.json";
  if (!fs::exists(path)) return Pooling::kLastToken;
  const Json config = Json::read(path);
  const auto is = [&](const char* mode, const char* key) {
    const Json given = config["pooling_mode"];
    return config[key].equals(true) || given.equals(mode) || given.equals(Json::array({mode}));
  };
  if (is("lasttoken", "pooling_mode_lasttoken")) return Pooling::kLastToken;
  return is("cls", "pooling_mode_cls_token") ? Pooling::kFirstToken : Pooling::kMean;
}

TaskHead::TaskHead(Backend& backend, const Model& model) : pooling_(read_pooling(model)) {
  const std::string& name = model.spec().task_class;
  scores_tokens_ = name.ends_with("TokenClassification") || name.ends_with("QuestionAnswering") ||
                   name.ends_with("ProcessRewardModel");
  for (const std::vector<std::string>& modules : std::vector<std::vector<std::string>>{
           {"score"}, {"classifier"}, {"qa_outputs"}, {"score.0", "score.2"}}) {
    if (layers_.empty()) layers_ = load_layers(backend, model, modules);
  }
}

Tensor TaskHead::embed(Backend& backend, const Batch& batch, const Tensor& states) const {
  return pool(backend, pooling_, batch, states);
}

Tensor TaskHead::score(Backend& backend, const Batch& batch, const Tensor& states) const {
  Tensor x = layers_[0](
      backend, scores_tokens_ ? states : pool(backend, Pooling::kLastToken, batch, states));
  for (const Linear& layer : std::span(layers_).subspan(1))
    x = layer(backend, ops::activate(backend, Activation::kRelu, x, {}));
  return x;
}

}  // namespace burnish
