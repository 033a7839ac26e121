#pragma once

#include <functional>
#include <set>

#include "base/random.h"
#include "model/model.h"

namespace burnish {

/// Generates text with a whole model in memory. The weights keep their stored format.
class Decoder {
 public:
  /// Borrows both arguments.
  Decoder(Backend& backend, const Model& model);

  /// Runs the segments, and returns the logits for what follows each: [segments, vocabulary].
  [[nodiscard]] Tensor predict(const std::vector<Segment>& segments) const;

  struct Sampling {
    int64_t max_tokens = 0;  // Counts new tokens. The model's context is a limit too.
    float temperature = 0;
    std::set<int64_t> end_ids;  // A sample stops after one of these.
  };
  /// Is called at each step with the indices of the unfinished samples, and the new token of each.
  using Listener =
      std::function<void(const std::vector<int64_t>& samples, const std::vector<int32_t>& tokens)>;

  /// Continues all the prompts in one batch, each with its own stream of `randoms`, and returns
  /// the new tokens. Each prompt must leave room for at least one new token.
  [[nodiscard]] Samples extend(std::span<const Sample> prompts, std::span<Random> randoms,
                               const Sampling& sampling, const Listener& listener) const;

 private:
  Backend& backend_;
  const Model& model_;
  std::vector<Block> blocks_;
  Head head_;
};

/// The ids under a key such as "eos_token_id" in the generation config, or else in the config.
std::vector<int64_t> special_tokens(const Model& model, const char* key);

}  // namespace burnish
