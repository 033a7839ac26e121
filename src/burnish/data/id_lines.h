#pragma once

#include "base/file.h"
#include "data/sample_source.h"

namespace burnish {

/// A JSON Lines file of `{"input_ids": [...]}`. Positions that an `attention_mask` marks as padding
/// are left out, and positions whose `labels` are negative are not trained on.
class IdLines final : public SampleSource {
 public:
  struct Line {
    Interval bytes;
    int64_t number;
  };

  /// Only indexes the lines. `take` parses them.
  IdLines(const fs::path& path, int64_t vocabulary);

  /// Whether a file's first line has this form, and has no images.
  static bool suits(const fs::path& path);

  [[nodiscard]] std::optional<int64_t> count() const override { return std::ssize(lines_); }
  Samples take(std::span<const int64_t> indices) override;
  [[nodiscard]] std::string place(int64_t index) const override;

 private:
  File file_;
  int64_t vocabulary_;
  std::vector<Line> lines_;  // The non-blank lines.
};

}  // namespace burnish
