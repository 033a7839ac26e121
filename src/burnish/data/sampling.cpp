#include "data/sampling.h"

#include <algorithm>
#include <set>

namespace burnish {
namespace {

Sample start_of(const Sample& row, int64_t length) {
  return row.part({0, std::min(length, std::ssize(row))});
}

Samples take(Samples& rows, std::vector<int64_t> indices) {
  std::sort(indices.begin(), indices.end());
  Samples taken;
  for (const int64_t index : indices) taken.push_back(std::move(rows[index]));
  return taken;
}

void cut_row(Sample& row, LengthLimit limit, Cuts& cuts) {
  std::vector<Image>& images = row.images;
  int64_t length = limit.tokens;
  for (const Image& image : images)
    length = std::min(length + image.tokens.size(), limit.with_images);
  if (std::ssize(row) <= length) return;
  auto lost = std::find_if(images.begin(), images.end(),
                           [&](const Image& image) { return image.tokens.end > length; });
  if (lost != images.end()) {
    while (lost->continues) --lost;
    length = std::min(length, lost->tokens.begin);
    cuts.images +=
        std::count_if(lost, images.end(), [](const Image& image) { return !image.continues; });
    cuts.longest = std::max(cuts.longest, std::ssize(row));
    images.erase(lost, images.end());
  }
  ++cuts.rows;
  cuts.tokens += std::ssize(row) - length;
  row.resize(length);
  if (!row.labelled.empty()) row.labelled.resize(length);
}

}  // namespace

Cuts truncate_samples(Samples& rows, LengthLimit limit) {
  Cuts cuts;
  for (Sample& row : rows) cut_row(row, limit, cuts);
  std::erase_if(rows, std::mem_fn(&Sample::empty));
  return cuts;
}

Split split_samples(DrawnSamples drawn, std::optional<int64_t> samples, int64_t eval_samples,
                    int64_t length) {
  Samples& rows = drawn.rows;
  const std::vector<int64_t>& order = drawn.order;
  const int64_t available = std::ssize(rows);
  const int64_t spared = samples ? 0 : std::min(eval_samples, available / 4);
  const int64_t wanted = std::min(samples.value_or(kDefaultSamples), available - spared);
  const std::vector<int64_t> calibration(order.begin(), order.begin() + wanted);

  std::set<Sample> seen;
  for (const int64_t index : calibration) seen.insert(start_of(rows[index], length));
  std::vector<int64_t> evaluation;
  for (int64_t i = wanted; i < available && std::ssize(evaluation) < eval_samples; ++i) {
    const Sample& row = rows[order[i]];
    // A single token leaves nothing to predict.
    if (row.size() > 1 && (!row.images.empty() || !seen.contains(start_of(row, length))))
      evaluation.push_back(order[i]);
  }
  return {take(rows, calibration), take(rows, evaluation)};
}

}  // namespace burnish
