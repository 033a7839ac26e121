#pragma once

// A job's report for people, from the JSON that docs/report.md describes. Whatever names it holds
// stay text.

#include "base/json.h"

namespace burnish {

inline constexpr int kReportVersion = 1;

/// One HTML page with no script, which loads nothing.
std::string report_page(const Json& report);
/// A short one, in Markdown.
std::string model_card(const Json& report);

/// What both begin with: a title, the verdict in a sentence, and the main figures under labels.
std::string report_title(const Json& report);
std::string report_verdict(const Json& report);
std::vector<std::pair<std::string, std::string>> report_summary(const Json& report);

/// "loads it", "refuses it", "misreads it" or "unknown", from the status of a RuntimeSupport.
std::string status_in_words(const std::string& status);

}  // namespace burnish
