#include "model/sample.h"

#include "base/error.h"
#include "base/ranges.h"

namespace burnish {

Sample Sample::part(Interval tokens) const {
  Sample sample(begin() + tokens.begin, begin() + tokens.end);
  if (!labelled.empty())
    sample.labelled.assign(labelled.begin() + tokens.begin, labelled.begin() + tokens.end);
  return sample;
}

void Sample::append(const Sample& other) {
  if (!other.labelled.empty()) {
    labelled.resize(size(), 1);
    labelled.insert(labelled.end(), other.labelled.begin(), other.labelled.end());
  }
  insert(end(), other.begin(), other.end());
  if (!labelled.empty()) labelled.resize(size(), 1);
}

int64_t token_count(std::span<const Sample> samples) {
  return sum_over(samples, [](const Sample& sample) { return std::ssize(sample); });
}

std::vector<int64_t> lengths_of(std::span<const Sample> samples) {
  return map_to_vector(samples, [](const Sample& sample) { return std::ssize(sample); });
}

std::vector<int64_t> patches_of(std::span<const Sample> samples) {
  std::vector<int64_t> patches;
  for (const Sample& sample : samples) {
    for (const Image& image : sample.images) patches.push_back(image.patches);
  }
  return patches;
}

Predictions::Predictions(std::span<const Sample> samples, Use use) {
  int32_t first = 0;
  for (const Sample& sample : samples) {
    auto image = sample.images.begin();
    for (int32_t i = 1; i < std::ssize(sample); ++i) {
      while (image != sample.images.end() && image->tokens.end <= i) ++image;
      if (image != sample.images.end() && image->tokens.contains(i)) continue;
      if (use == kTraining && !sample.labelled.empty() && sample.labelled[i] == 0) continue;
      rows.push_back(first + i - 1);
      targets.push_back(sample[i]);
    }
    first += static_cast<int32_t>(sample.size());
  }
}

void reject_token(const std::string& place, int64_t id, int64_t vocabulary) {
  throw InputError(
      "{}: token {} is outside the model's vocabulary, 0 to {}. Use the model's own tokenizer.",
      place, id, vocabulary - 1);
}

}  // namespace burnish
