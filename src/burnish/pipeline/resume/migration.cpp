#include "pipeline/resume/migration.h"

#include "base/error.h"
#include "io/work_folder.h"

namespace burnish {
namespace {

constexpr const char* kTaskKey = "the model's class";

bool has_task_class(const Source& source) {
  return source.model && !source.model->spec().task_class.empty();
}

}  // namespace

std::string recipe_as_released(const Recipe& recipe, std::string text) {
  if (!recipe.from_flags || recipe.quantizations.empty()) return text;
  const auto& [encoding, method] = *recipe.quantizations[0].groups[0].settings;
  if (!method.algorithm->uses_reference || !encoding.inputs || encoding.inputs->grid.floating)
    return text;
  constexpr std::string_view kHeading = "  default_modifiers:\n";
  return text.insert(text.find(kHeading) + kHeading.size(),
                     "    SmoothQuantModifier:\n      smoothing_strength: 0.8\n");
}

Json::Members::value_type task_identity(const Source& source) {
  return {kTaskKey, has_task_class(source) ? Json(source.model->spec().task_class) : Json()};
}

Source for_resuming(Source source, const fs::path& output) {
  if (!has_task_class(source) || output.empty()) return source;
  try {
    const Json job = Json::read(output / kStagingFolder / kWorkFolder / kJobFile);
    if (!job["identity"][kTaskKey].is_null()) return source;
  } catch (const Error&) {
    return source;  // There is no such job, or the journal will report that it is damaged.
  }
  source.model.reset();
  source.why_no_model = fmt::format(
      "{} holds an unfinished job that did not run this model. Finish that job, or delete it.",
      output.string());
  return source;
}

}  // namespace burnish
