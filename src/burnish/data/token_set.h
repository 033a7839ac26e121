#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file.h"

namespace burnish {

/// One sequence of token ids. Nothing is ever padded.
using TokenRow = std::vector<int32_t>;
using TokenRows = std::vector<TokenRow>;

/// A dataset once it is tokens.
struct TokenSet {
  TokenRows rows;  // None is empty.
  /// Whether the rows are running text, which goes on in the next row when it is too long for one.
  bool continuous = false;
  int64_t empty_rows = 0;  // Left out.
};

/// Reads a token set file, which `docs/formats.md` describes. Throws InputError, also for an id
/// outside [0, vocabulary). `origin` names the data in messages.
TokenSet read_token_set(const fs::path& path, const std::string& origin, int64_t vocabulary);

/// Whether a file starts like JSON Lines with `input_ids`.
bool holds_id_lines(const fs::path& path);
/// Whether a file starts as a dataset in JSON Lines would.
bool holds_json_lines(const fs::path& path);

/// Reads `{"input_ids": [...]}` lines, leaving out the positions that an `attention_mask` marks as
/// padding. Throws InputError with the line's number.
TokenSet read_id_lines(const fs::path& path, int64_t vocabulary);

/// Whether a file has nothing but white space.
bool is_blank(const fs::path& path);

/// Throws the InputError for a token, found at `place`, that lies outside [0, vocabulary).
[[noreturn]] void reject_token(const std::string& place, int64_t id, int64_t vocabulary);

int64_t token_count(std::span<const TokenRow> rows);
std::vector<int64_t> lengths_of(std::span<const TokenRow> rows);

}  // namespace burnish
