#include "data/sampling.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/random.h"

namespace burnish {
namespace {

TokenRow part_of(const TokenRow& row, int64_t begin, int64_t length) {
  return {row.begin() + begin, row.begin() + std::min(begin + length, std::ssize(row))};
}

TokenRows take(TokenRows& rows, std::vector<size_t> indices) {
  std::sort(indices.begin(), indices.end());
  TokenRows taken;
  for (const size_t index : indices) taken.push_back(std::move(rows[index]));
  return taken;
}

}  // namespace

TokenRows into_rows(TokenSet set, int64_t length) {
  if (!set.continuous) return std::move(set.rows);
  TokenRows windows;
  for (const TokenRow& row : set.rows) {
    for (int64_t begin = 0; begin < std::ssize(row); begin += length) {
      windows.push_back(part_of(row, begin, length));
    }
  }
  return windows;
}

Cuts cut_rows(TokenRows& rows, int64_t length) {
  Cuts cuts;
  for (TokenRow& row : rows) {
    if (std::ssize(row) <= length) continue;
    ++cuts.rows;
    cuts.tokens += std::ssize(row) - length;
    row.resize(length);
  }
  return cuts;
}

Split split_rows(TokenRows rows, std::optional<int64_t> samples, int64_t eval_samples,
                 int64_t length, uint64_t seed) {
  const int64_t available = std::ssize(rows);
  const int64_t spared = samples ? 0 : std::min(eval_samples, available / 4);
  const int64_t wanted = std::min(samples.value_or(kDefaultSamples), available - spared);

  std::vector<size_t> order(available);
  std::iota(order.begin(), order.end(), 0);
  Random(seed).shuffle(order);
  const std::vector<size_t> calibration(order.begin(), order.begin() + wanted);

  std::set<TokenRow> seen;
  for (const size_t index : calibration) seen.insert(part_of(rows[index], 0, length));
  std::vector<size_t> evaluation;
  for (int64_t i = wanted; i < available && std::ssize(evaluation) < eval_samples; ++i) {
    const TokenRow start = part_of(rows[order[i]], 0, length);
    // A single token leaves nothing to predict.
    if (start.size() > 1 && !seen.contains(start)) evaluation.push_back(order[i]);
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
