#include "jobs/dataset.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/sampling.h"
#include "jobs/self_sampling.h"

namespace burnish {
namespace {

constexpr int64_t kDefaultLength = 2048;

Companion::Content content_of(const fs::path& file) {
  const std::string extension = lower_case(file.extension().string());
  for (const char* rows : {".jsonl", ".ndjson", ".json"}) {
    if (extension == rows) return Companion::Content::kRows;
  }
  for (const char* text : {".txt", ".text", ".md", ".rst", ".raw", ""}) {
    if (extension == text) return Companion::Content::kText;
  }
  throw InputError(
      "{}: cannot read a \"{}\" file as a dataset. Save it as plain text (.txt) or as "
      "JSON Lines (.jsonl) with `messages`, `text` or `input_ids` in each row.",
      file.string(), extension);
}

TokenRows read_rows(Job& job, const Model& model, const std::string& dataset, int64_t length) {
  const Companion::Content content = content_of(dataset);
  const int64_t vocabulary = model.spec().vocabulary;
  TokenSet set;
  if (content == Companion::Content::kRows && holds_id_lines(dataset)) {
    set = read_id_lines(dataset, vocabulary);
  } else if (!is_blank(dataset)) {
    set = job.companion.tokenize(model.checkpoint().folder(), dataset, content, vocabulary);
  }
  if (set.rows.empty()) {
    throw InputError("The dataset {} is empty: it has no row with any tokens.", dataset);
  }
  if (set.empty_rows > 0) {
    job.log.warn("{}: left out {}.", dataset, count_of(set.empty_rows, "empty row"));
  }
  return into_rows(std::move(set), length);
}

}  // namespace

int64_t row_length(const Model& model, const std::string& dataset,
                   std::optional<int64_t> requested) {
  const int64_t context = model.spec().context;
  const int64_t usual = dataset == kSelf ? SelfSampling::kDefaultLength : kDefaultLength;
  const int64_t length = requested.value_or(std::min(usual, context));
  if (length < 2 || length > context) {
    throw InputError("--seq-len is {}; expected a number from 2 to {}, the context of {}.", length,
                     context, model.checkpoint().folder().string());
  }
  return length;
}

void check_dataset_name(const std::string& dataset) {
  if (dataset.empty() || dataset == kSelf) return;
  if (!fs::is_regular_file(dataset)) {
    throw InputError("The dataset \"{}\" {}. Give a text or JSON Lines file, or \"self\".", dataset,
                     fs::exists(dataset) ? "is not a file" : "does not exist");
  }
  if (content_of(dataset) == Companion::Content::kText && holds_json_lines(dataset)) {
    throw InputError(
        "{} is named as plain text, but starts as JSON Lines. Give it the extension .jsonl, or its "
        "syntax would be tokenized too.",
        dataset);
  }
}

TokenRows read_dataset(Job& job, const Model& model, const std::string& dataset, int64_t length) {
  TokenRows rows = job.ranks.is_first() ? read_rows(job, model, dataset, length) : TokenRows();
  job.ranks.broadcast_lists(rows);
  return rows;
}

void settle_rows(Log& log, TokenRows& rows, int64_t length, std::string_view purpose) {
  const Cuts cuts = cut_rows(rows, length);
  log.note("{} {} of at most {}: {} in all.", purpose, count_of(std::ssize(rows), "row"),
           count_of(length, "token"), count_of(token_count(rows), "token"));
  if (cuts.rows > 0) {
    log.note("--seq-len cut {} off {}.", count_of(cuts.tokens, "token"),
             count_of(cuts.rows, "longer row"));
  }
}

}  // namespace burnish
