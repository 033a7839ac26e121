// Whole models with each kind of sublayer, on each back end, against the reference back end.

#include "model/decoder.h"
#include "model/families/family.h"
#include "support.h"
#include "training/backprop.h"

namespace burnish {
namespace {

constexpr const char* kSmall = R"({"hidden_size": 32, "intermediate_size": 16, "head_dim": 8,
    "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "n_group": 1,
    "topk_group": 1, "first_k_dense_replace": 1, "kv_lora_rank": 8, "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 4, "v_head_dim": 8})";
constexpr auto kFamilies = std::to_array<const char*>({
    R"({"model_type": "nemotron_h", "hybrid_override_pattern": "ME", "mamba_num_heads": 4,
        "mamba_head_dim": 4, "n_groups": 2, "ssm_state_size": 5, "moe_latent_size": 8,
        "moe_shared_expert_intermediate_size": 8})",
    R"({"model_type": "kimi_linear", "linear_num_heads": 2, "linear_head_dim": 6})",
    R"({"model_type": "glm_moe_dsa", "q_lora_rank": 8, "index_topk": 4, "index_n_heads": 16,
        "index_head_dim": 8, "index_topk_pattern": "FS"})",
    R"({"model_type": "llama4_text", "num_local_experts": 3, "intermediate_size_mlp": 16,
        "no_rope_layer_interval": 2, "attention_chunk_size": 4, "floor_scale": 3})",
    // These heads are wider than the CUDA attention kernel takes.
    R"({"model_type": "gemma4_text", "layer_types": ["full_attention", "full_attention"],
        "global_head_dim": 264, "num_attention_heads": 2, "num_key_value_heads": 1,
        "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 4,
        "vocab_size_per_layer_input": 50, "enable_moe_block": true, "top_k_experts": 2})",
});

class Families : public BackendTest {
 protected:
  // Returns the logits after a prefill and one step of decoding, and every gradient.
  static std::vector<Tensor> results_of(Backend& backend, const fs::path& folder) {
    const Samples rows = {{1, 5, 9, 5, 2, 8, 30, 7, 4}, {7, 3, 4}};
    const Model stored = as_model(Checkpoint(folder));
    const Decoder decoder(backend, stored);
    KvCache cache(9);
    const std::span<const int32_t> ids = rows[0];
    std::vector<Tensor> results = {decoder.predict({{ids.first(8), 0, &cache}}),
                                   decoder.predict({{ids.last(1), 8, &cache}})};
    const Model model = stored.in_memory(backend);
    std::vector<Tensor> sums;
    for (const HeldTensor& tensor : model.parameters().held())
      sums.push_back(ops::zeros(backend, DType::kF32, tensor.values.shape()));
    static_cast<void>(Backprop(backend, model, sums, nullptr, true).add(rows, 10, {}));
    results.insert(results.end(), sums.begin(), sums.end());
    return map_to_vector(results, &Tensor::host);
  }
};

TEST_P(Families, GiveTheReferencesLogitsAndGradients) {
  for (const char* settings : kFamilies) {
    SCOPED_TRACE(settings);
    Json config = tiny_config();
    for (const char* text : {kSmall, settings}) {
      for (const auto& [key, value] : Json::parse(text, "config.json").members())
        config = config.with(key, value);
    }
    const TemporaryFolder folder;
    write_model(folder.path(), config, random_weights(config));
    const std::vector<Tensor> expected = results_of(*reference_, folder.path());
    const std::vector<Tensor> actual = results_of(*backend_, folder.path());
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(near(actual[i], expected[i], 2e-3)) << "result " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Families, testing::ValuesIn(tuned_backends()), backend_name);

}  // namespace
}  // namespace burnish
