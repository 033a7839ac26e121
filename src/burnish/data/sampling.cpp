#include "data/sampling.h"

#include <algorithm>
#include <set>

namespace burnish {
namespace {

TokenRow start_of(const TokenRow& row, int64_t length) {
  return row.part({0, std::min(length, std::ssize(row))});
}

TokenRows take(TokenRows& rows, std::vector<int64_t> indices) {
  std::sort(indices.begin(), indices.end());
  TokenRows taken;
  for (const int64_t index : indices) taken.push_back(std::move(rows[index]));
  return taken;
}

void cut_row(TokenRow& row, RowLimit limit, Cuts& cuts) {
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

Cuts cut_rows(TokenRows& rows, RowLimit limit) {
  Cuts cuts;
  for (TokenRow& row : rows) cut_row(row, limit, cuts);
  std::erase_if(rows, std::mem_fn(&TokenRow::empty));
  return cuts;
}

Split split_rows(DrawnRows drawn, std::optional<int64_t> samples, int64_t eval_samples,
                 int64_t length) {
  TokenRows& rows = drawn.rows;
  const std::vector<int64_t>& order = drawn.order;
  const int64_t available = std::ssize(rows);
  const int64_t spared = samples ? 0 : std::min(eval_samples, available / 4);
  const int64_t wanted = std::min(samples.value_or(kDefaultSamples), available - spared);
  const std::vector<int64_t> calibration(order.begin(), order.begin() + wanted);

  std::set<TokenRow> seen;
  for (const int64_t index : calibration) seen.insert(start_of(rows[index], length));
  std::vector<int64_t> evaluation;
  for (int64_t i = wanted; i < available && std::ssize(evaluation) < eval_samples; ++i) {
    const TokenRow& row = rows[order[i]];
    // A single token leaves nothing to predict.
    if (row.size() > 1 && (!row.images.empty() || !seen.contains(start_of(row, length))))
      evaluation.push_back(order[i]);
  }
  return {take(rows, calibration), take(rows, evaluation)};
}

std::vector<std::span<const TokenRow>> group_rows(std::span<const TokenRow> rows, int64_t tokens) {
  std::vector<std::span<const TokenRow>> groups;
  while (!rows.empty()) {
    size_t count = 1;
    for (int64_t filled = std::ssize(rows[0]); count < rows.size(); ++count) {
      filled += std::ssize(rows[count]);
      if (filled > tokens) break;
    }
    groups.push_back(rows.first(count));
    rows = rows.subspan(count);
  }
  return groups;
}

}  // namespace burnish
