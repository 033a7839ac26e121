#pragma once

// Converts results to JSON for --json and for the report, with the keys of docs/commands.md. Only
// values that are equal in every run of a job are included.

#include "base/json.h"
#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/train.h"

namespace burnish {

struct Scores;

Json::Members members_of(const Evaluation& result);
Json::Members members_of(const CompressResult& result);
Json::Members members_of(const ConvertResult& result);
Json::Members members_of(const TrainResult& result);

Json text_or_null(const std::string& text);
Json json_of(const std::map<std::string, int64_t>& counts);
Json json_of(const std::vector<ModulePlan>& modules);
Json json_of(const Scores& scores);

template <typename T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace burnish
