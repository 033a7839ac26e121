#pragma once

// Renders a job's report for people, from the JSON that docs/report.md describes. Names in the
// report are escaped, so they cannot inject markup.

#include "base/json.h"

namespace burnish {

inline constexpr int kReportVersion = 1;

/// Returns one self-contained HTML page, with no scripts or external resources.
std::string report_page(const Json& report);
/// Returns a short model card, in Markdown.
std::string model_card(const Json& report);

/// The page and the card both begin with a title, the verdict in a sentence, and the main figures
/// as pairs of a label and a value.
std::string report_title(const Json& report);
std::string report_verdict(const Json& report);
std::vector<std::pair<std::string, std::string>> report_summary(const Json& report);

/// "loads it", "refuses it", "misreads it" or "unknown", from the status of a RuntimeSupport.
std::string status_in_words(const std::string& status);

}  // namespace burnish
