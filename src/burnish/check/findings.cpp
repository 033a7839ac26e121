#include "check/findings.h"

#include <algorithm>

#include "runtimes/inference_runtime.h"

namespace burnish {
namespace {

Rule rule_for(Flaw::Kind kind) {
  switch (kind) {
    case Flaw::kConfig: return rules::kBadConfig;
    case Flaw::kMissing: return rules::kMissingTensor;
    case Flaw::kType: return rules::kWrongType;
    case Flaw::kShape: return rules::kWrongShape;
    case Flaw::kLayer: return rules::kInconsistentLayer;
    case Flaw::kUndescribed: return rules::kUndescribedLayer;
    case Flaw::kExtra: return rules::kExtraBlock;
    case Flaw::kUnlisted: return rules::kDenseNotIgnored;
    case Flaw::kIgnored: break;
  }
  return rules::kQuantizedButIgnored;
}

Repair repair_for(const Limit& limit) {
  if (!limit.convertible) return repairs::kNone;
  if (limit.topic == Limit::kUnpacked) return repairs::kRepack;
  if (limit.topic == Limit::kLists) return repairs::kLists;
  if (limit.topic == Limit::kSparse) return repairs::kExpand;
  return limit.topic == Limit::kShorthand ? repairs::kConfig : repairs::kConvert;
}

}  // namespace

void Findings::add(const Flaw& flaw) {
  // Missing scales and missing biases are separate findings.
  const bool of_tensor = flaw.kind >= Flaw::kMissing && flaw.kind <= Flaw::kShape;
  const std::string suffix = of_tensor ? flaw.subject.substr(flaw.subject.rfind('.') + 1) : "";
  record(rule_for(flaw.kind).about(suffix), flaw.subject, flaw.message);
}

void Findings::add(const InferenceRuntime& runtime, const Limit& limit, bool required) {
  // The report's `runtimes` already covers unknown outcomes, and guards that stop a runtime on
  // purpose.
  if (limit.outcome == LoadOutcome::kUnknown) return;
  if (limit.topic == Limit::kGuard && !required) return;
  // These limits are faults in any runtime, and may have been recorded as such already.
  const auto is_known = [&](const Entry& entry) {
    const std::string_view code = entry.rule.code;
    return (limit.topic == Limit::kPadded && code == rules::kPaddedPacking.code) ||
           (limit.topic == Limit::kScattered && code == rules::kScatteredGroups.code) ||
           (limit.topic == Limit::kFused && code == rules::kFusedSchemes.code) ||
           (limit.topic == Limit::kLists && entry.rule.repair == repairs::kLists &&
            entry.topic != Limit::kLists);
  };
  if (std::ranges::any_of(entries_, is_known)) return;
  const auto [code, severity] = runtime.finding_for(limit, required);
  record(Rule{code, severity, repair_for(limit)}.about(limit.topic), limit.subject, limit.message);
}

void Findings::record(Rule rule, const std::string& subject, std::string message) {
  auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.rule.code == rule.code && known.rule.severity == rule.severity &&
           known.rule.repair == rule.repair && known.topic == rule.topic;
  });
  if (entry == entries_.end())
    entry = entries_.insert(entry, {rule.about({}), std::string(rule.topic), std::move(message)});
  if (seen_.emplace(entry - entries_.begin(), subject).second) entry->subjects.push_back(subject);
}

const Findings::Entry* Findings::ruin() const {
  const auto found =
      std::ranges::find_if(entries_, [](const Entry& entry) { return entry.rule.ruinous; });
  return found == entries_.end() ? nullptr : &*found;
}

bool Findings::has(const Rule& rule) const {
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return entry.rule.code == rule.code; });
}

std::set<std::string> Findings::subjects_of(Repair repair) const {
  std::set<std::string> subjects;
  for (const Entry& entry : entries_) {
    if (entry.rule.repair == repair) subjects.insert(entry.subjects.begin(), entry.subjects.end());
  }
  return subjects;
}

std::vector<Finding> Findings::list(const std::map<Repair, std::string>& costs) const {
  std::vector<Finding> findings;
  for (const Severity severity : {Severity::kFault, Severity::kWarning, Severity::kNote}) {
    for (const auto& [rule, topic, message, subjects] : entries_) {
      if (rule.severity != severity) continue;
      const std::string cost(costs.contains(rule.repair) ? costs.at(rule.repair)
                                                         : rule.repair.cost);
      findings.push_back({std::string(rule.code), severity, message, subjects,
                          std::string(rule.repair.action), cost});
    }
  }
  return findings;
}

}  // namespace burnish
