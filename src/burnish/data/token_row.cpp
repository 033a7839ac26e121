#include "data/token_row.h"

namespace burnish {

TokenRow TokenRow::part(Interval tokens) const {
  TokenRow row(begin() + tokens.begin, begin() + tokens.end);
  if (!labelled.empty())
    row.labelled.assign(labelled.begin() + tokens.begin, labelled.begin() + tokens.end);
  return row;
}

void TokenRow::append(const TokenRow& other) {
  if (!other.labelled.empty()) {
    labelled.resize(size(), 1);
    labelled.insert(labelled.end(), other.labelled.begin(), other.labelled.end());
  }
  insert(end(), other.begin(), other.end());
  if (!labelled.empty()) labelled.resize(size(), 1);
}

int64_t token_count(std::span<const TokenRow> rows) {
  int64_t count = 0;
  for (const TokenRow& row : rows) count += std::ssize(row);
  return count;
}

std::vector<int64_t> lengths_of(std::span<const TokenRow> rows) {
  std::vector<int64_t> lengths;
  for (const TokenRow& row : rows) lengths.push_back(std::ssize(row));
  return lengths;
}

std::vector<int64_t> patches_of(std::span<const TokenRow> rows) {
  std::vector<int64_t> patches;
  for (const TokenRow& row : rows) {
    for (const Image& image : row.images) patches.push_back(image.patches);
  }
  return patches;
}

Predictions::Predictions(std::span<const TokenRow> sequences, Use use) {
  int32_t first = 0;
  for (const TokenRow& row : sequences) {
    auto image = row.images.begin();
    for (int32_t i = 1; i < std::ssize(row); ++i) {
      while (image != row.images.end() && image->tokens.end <= i) ++image;
      if (image != row.images.end() && image->tokens.contains(i)) continue;
      if (use == kTraining && !row.labelled.empty() && row.labelled[i] == 0) continue;
      rows.push_back(first + i - 1);
      targets.push_back(row[i]);
    }
    first += static_cast<int32_t>(row.size());
  }
}

}  // namespace burnish
