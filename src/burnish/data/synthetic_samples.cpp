#include "data/synthetic_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "base/random.h"

namespace burnish {
namespace {

// Variety is the number of distinct 4-grams that end in a token outside the most frequent ones.
// That is 25 to 35% of the tokens in prose and chats, and 18% in source code. It is zero for digits
// or for one repeated sentence, however long the text is.
constexpr int64_t kFrequentTokens = 256;
constexpr size_t kGramLength = 4;
// The first tokens of a sample are attention sinks, whose activations are unlike the others'. So
// they do not count, and very short samples have no variety.
constexpr size_t kSinkTokens = 8;
// Text needs one such 4-gram per kTokensPerGram tokens, and kGramsPerDimension per hidden
// dimension.
constexpr int64_t kTokensPerGram = 10;
constexpr int64_t kGramsPerDimension = 2;
// Each missing 4-gram is made up for by this many random tokens. Text with no variety at all then
// gets 40% more tokens, and at least eight per hidden dimension.
constexpr int64_t kRandomTokensPerGram = 4;

// Tokenizers number their tokens roughly by falling frequency, after some 256 single bytes. So the
// probability of an id follows Zipf's law, shifted by this offset.
constexpr double kZipfOffset = 256;
constexpr uint64_t kRandomStream = 0x53594E;

std::vector<bool> frequent_tokens(std::span<const Sample> samples, const DecoderSpec& model) {
  std::vector<int64_t> counts(model.vocabulary + model.extra_embeddings);
  for (const Sample& sample : samples) {
    for (const int32_t id : sample) ++counts[id];
  }
  std::vector<size_t> ids(counts.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::stable_sort(ids.begin(), ids.end(),
                   [&](size_t a, size_t b) { return counts[a] > counts[b]; });
  ids.resize(std::min(kFrequentTokens, model.vocabulary / 2));
  std::vector<bool> frequent(counts.size());
  for (const size_t id : ids) frequent[id] = true;
  return frequent;
}

// The tokens of an image all have one id, but each has features of its own.
int64_t variety_of(std::span<const Sample> samples, const DecoderSpec& model) {
  const std::vector<bool> frequent = frequent_tokens(samples, model);
  std::vector<std::array<int32_t, kGramLength>> grams;
  int64_t image_tokens = 0;
  for (const Sample& sample : samples) {
    std::array<int32_t, kGramLength> gram = {};
    for (size_t i = 0; i < sample.size(); ++i) {
      std::rotate(gram.begin(), gram.begin() + 1, gram.end());
      gram.back() = sample[i];
      if (i >= kSinkTokens && !frequent[sample[i]]) grams.push_back(gram);
    }
    for (const Image& image : sample.images) image_tokens += image.tokens.size();
  }
  std::sort(grams.begin(), grams.end());
  return image_tokens + (std::unique(grams.begin(), grams.end()) - grams.begin());
}

Sample random_sample(Random& random, int64_t vocabulary, int64_t length) {
  const double span = std::log1p(static_cast<double>(vocabulary) / kZipfOffset);
  Sample sample(length);
  for (int32_t& id : sample) {
    const auto drawn = static_cast<int64_t>(kZipfOffset * std::expm1(span * random.uniform()));
    id = static_cast<int32_t>(std::min(drawn, vocabulary - 1));
  }
  return sample;
}

}  // namespace

int64_t missing_variety(std::span<const Sample> samples, const DecoderSpec& model) {
  const int64_t needed =
      std::max(token_count(samples) / kTokensPerGram, kGramsPerDimension * model.width);
  return kRandomTokensPerGram * std::max<int64_t>(needed - variety_of(samples, model), 0);
}

std::vector<size_t> add_synthetic_samples(Samples& samples, const DecoderSpec& model,
                                          int64_t tokens, int64_t length, uint64_t seed) {
  Random random(seed, kRandomStream);
  const int64_t count = ceil_div(tokens, length);
  Samples given = std::exchange(samples, {});
  std::vector<size_t> positions;
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    while (std::ssize(positions) < ceil_div((i + 1) * count, std::ssize(given))) {
      positions.push_back(samples.size());
      samples.push_back(random_sample(random, model.vocabulary, length));
    }
    samples.push_back(std::move(given[i]));
  }
  return positions;
}

}  // namespace burnish
