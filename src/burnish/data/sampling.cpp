#include "data/sampling.h"

#include <algorithm>
#include <set>

namespace burnish {
namespace {

Samples take(Samples& all, std::vector<int64_t> indices) {
  std::sort(indices.begin(), indices.end());
  Samples taken;
  for (const int64_t index : indices) taken.push_back(std::move(all[index]));
  return taken;
}

void truncate_sample(Sample& sample, LengthLimit limit, Cuts& cuts) {
  std::vector<Image>& images = sample.images;
  int64_t length = limit.tokens;
  for (const Image& image : images)
    length = std::min(length + image.tokens.size(), limit.with_images);
  if (std::ssize(sample) <= length) return;
  auto lost = std::find_if(images.begin(), images.end(),
                           [&](const Image& image) { return image.tokens.end > length; });
  if (lost != images.end()) {
    while (lost->continues) --lost;
    length = std::min(length, lost->tokens.begin);
    cuts.images +=
        std::count_if(lost, images.end(), [](const Image& image) { return !image.continues; });
    cuts.longest = std::max(cuts.longest, std::ssize(sample));
    images.erase(lost, images.end());
  }
  ++cuts.samples;
  cuts.tokens += std::ssize(sample) - length;
  sample.resize(length);
  if (!sample.labelled.empty()) sample.labelled.resize(length);
}

}  // namespace

Sample start_of(const Sample& sample, int64_t length) {
  return sample.part({0, std::min(length, std::ssize(sample))});
}

Cuts truncate_samples(Samples& samples, LengthLimit limit) {
  Cuts cuts;
  for (Sample& sample : samples) truncate_sample(sample, limit, cuts);
  std::erase_if(samples, std::mem_fn(&Sample::empty));
  return cuts;
}

Split split_samples(DrawnSamples drawn, std::optional<int64_t> samples, int64_t eval_samples,
                    int64_t length) {
  Samples& all = drawn.samples;
  const std::vector<int64_t>& order = drawn.order;
  const int64_t available = std::ssize(all);
  const int64_t spared = samples ? 0 : std::min(eval_samples, available / 4);
  const int64_t wanted = std::min(samples.value_or(kDefaultSamples), available - spared);
  const std::vector<int64_t> calibration(order.begin(), order.begin() + wanted);

  std::set<Sample> seen;
  for (const int64_t index : calibration) seen.insert(start_of(all[index], length));
  std::vector<int64_t> evaluation;
  for (int64_t i = wanted; i < available && std::ssize(evaluation) < eval_samples; ++i) {
    const Sample& sample = all[order[i]];
    // A single token leaves nothing to predict.
    if (sample.size() > 1 && (!sample.images.empty() || !seen.contains(start_of(sample, length))))
      evaluation.push_back(order[i]);
  }
  return {take(all, calibration), take(all, evaluation)};
}

}  // namespace burnish
