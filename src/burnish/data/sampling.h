#pragma once

#include <optional>

#include "data/token_set.h"

namespace burnish {

inline constexpr int64_t kDefaultSamples = 128;

/// Running text becomes consecutive windows of `length` tokens, the last one shorter. Other rows
/// are left whole, for `cut_rows` to shorten once they have been chosen.
TokenRows into_rows(TokenSet set, int64_t length);

struct Cuts {
  int64_t rows = 0;
  int64_t tokens = 0;
};

/// Drops what lies past `length` in each row, and counts it.
Cuts cut_rows(TokenRows& rows, int64_t length);

struct Split {
  TokenRows calibration;
  TokenRows evaluation;
};

/// Draws two sets of rows without replacement, each in the dataset's order. No row to evaluate on
/// equals, within its first `length` tokens, one to calibrate on.
///
/// A stated number of `samples` comes first, and evaluation gets what is left. Otherwise a dataset
/// too small for both defaults gives up to a quarter of its rows to evaluation.
Split split_rows(TokenRows rows, std::optional<int64_t> samples, int64_t eval_samples,
                 int64_t length, uint64_t seed);

/// Runs of consecutive rows with at most `tokens` tokens. A longer row stands alone.
std::vector<std::span<const TokenRow>> group_rows(std::span<const TokenRow> rows, int64_t tokens);

}  // namespace burnish
