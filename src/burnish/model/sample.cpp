#include "model/sample.h"

#include "base/error.h"

namespace burnish {

Sample Sample::part(Interval tokens) const {
  Sample row(begin() + tokens.begin, begin() + tokens.end);
  if (!labelled.empty())
    row.labelled.assign(labelled.begin() + tokens.begin, labelled.begin() + tokens.end);
  return row;
}

void Sample::append(const Sample& other) {
  if (!other.labelled.empty()) {
    labelled.resize(size(), 1);
    labelled.insert(labelled.end(), other.labelled.begin(), other.labelled.end());
  }
  insert(end(), other.begin(), other.end());
  if (!labelled.empty()) labelled.resize(size(), 1);
}

int64_t token_count(std::span<const Sample> rows) {
  int64_t count = 0;
  for (const Sample& row : rows) count += std::ssize(row);
  return count;
}

std::vector<int64_t> lengths_of(std::span<const Sample> rows) {
  std::vector<int64_t> lengths;
  for (const Sample& row : rows) lengths.push_back(std::ssize(row));
  return lengths;
}

std::vector<int64_t> patches_of(std::span<const Sample> rows) {
  std::vector<int64_t> patches;
  for (const Sample& row : rows) {
    for (const Image& image : row.images) patches.push_back(image.patches);
  }
  return patches;
}

Predictions::Predictions(std::span<const Sample> sequences, Use use) {
  int32_t first = 0;
  for (const Sample& row : sequences) {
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

std::vector<std::span<const Sample>> batch_samples(std::span<const Sample> rows, int64_t tokens) {
  std::vector<std::span<const Sample>> groups;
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

void reject_token(const std::string& place, int64_t id, int64_t vocabulary) {
  throw InputError(
      "{}: token {} is outside the model's vocabulary, 0 to {}. Use the model's own tokenizer.",
      place, id, vocabulary - 1);
}

}  // namespace burnish
