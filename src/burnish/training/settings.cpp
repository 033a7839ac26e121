#include "training/settings.h"

#include <cmath>
#include <numbers>

#include "base/file.h"

namespace burnish {
namespace {

constexpr int64_t kMaxBytes = 1 << 20;
constexpr int64_t kMaxCount = 1 << 20;

OptimizerSettings read_optimizer(const Json& entry) {
  OptimizerSettings settings;
  const Json type = entry["type"].or_else(entry["optimizer_type"]).or_else("adamw");
  settings.kind = static_cast<OptimizerSettings::Kind>(type.choice({"adamw", "adam", "sgd"}));
  if (entry["learning_rate"].is_array() || entry["learning_rate"].is_object())
    entry["learning_rate"].reject("one number. Use `lr_schedule` to vary it");
  if (!entry["correct_bias"].or_else(true).boolean()) entry["correct_bias"].reject("true");
  const bool plain = settings.kind == OptimizerSettings::kSgd;
  entry.require_keys({"type", "optimizer_type", "learning_rate", "lr", "weight_decay",
                      "max_gradient_norm", "sparsity", "correct_bias", plain ? "momentum" : "betas",
                      plain ? "nesterov" : "eps"});
  const auto set = [&](double& value, const Json& given, double max) {
    value = given.or_else(value).number(0, max);
  };
  set(settings.learning_rate, entry["learning_rate"].or_else(entry["lr"]), 1e38);
  set(settings.weight_decay, entry["weight_decay"], 1e6);
  set(settings.max_gradient_norm, entry["max_gradient_norm"], 1e38);
  set(settings.momentum, entry["momentum"], 1);
  settings.epsilon = entry["eps"].or_else(settings.epsilon).number(1e-30, 1);
  settings.nesterov = entry["nesterov"].or_else(false).boolean();
  if (settings.nesterov && settings.momentum == 0)
    entry["momentum"].reject("a number above 0, for `nesterov`");
  if (const Json betas = entry["betas"]; !betas.is_null()) {
    if (betas.items().size() != 2) betas.reject("two numbers");
    for (const size_t i : {0, 1}) set(settings.betas[i], betas.items()[i], 0.999999);
  }
  return settings;
}

RateSchedule read_schedule(const Json& given) {
  const Json entry = given.is_string() ? given.holding(Json::object({{"type", given}})) : given;
  entry.require_keys({"type", "warmup_steps", "final_share"});
  RateSchedule schedule;
  schedule.kind = static_cast<RateSchedule::Kind>(
      entry["type"].or_else("cosine").choice({"cosine", "linear", "constant"}));
  if (entry.contains("warmup_steps") || schedule.kind == RateSchedule::kConstant)
    schedule.warmup_steps = entry["warmup_steps"].or_else(0).integer(0, INT32_MAX);
  schedule.final_share = entry["final_share"].or_else(0).number(0, 1);
  return schedule;
}

Json read_document(const std::string& path_or_text, Log& log) {
  if (path_or_text.empty()) return Json::object({});
  const bool is_text = path_or_text.find('\n') != std::string::npos ||
                       path_or_text.starts_with('{') ||
                       (path_or_text.find(": ") != std::string::npos && !fs::exists(path_or_text));
  Json document = is_text ? Json::parse_yaml(path_or_text, "The config")
                          : Json::parse_yaml(read_text(path_or_text, kMaxBytes), path_or_text);
  if (!document.is_object()) document.reject("settings such as a `sparsity:` block");
  // A config file for Cerebras' Model Zoo also has these sections.
  for (const char* key : {"model", "train_input", "eval_input", "runconfig"}) {
    if (!document.contains(key)) continue;
    log.warn("{} has no effect: flags give the model, the data and the steps.",
             document[key].place());
    document = document.without(key);
  }
  return document;
}

}  // namespace

double RateSchedule::share(int64_t done, int64_t steps) const {
  const int64_t warmup = warmup_steps.value_or(steps / 20);
  if (done < warmup) return static_cast<double>(done + 1) / static_cast<double>(warmup + 1);
  if (kind == kConstant) return 1;
  const double progress = static_cast<double>(done - warmup) / static_cast<double>(steps - warmup);
  const double left =
      kind == kLinear ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
  return final_share + (1 - final_share) * left;
}

TrainingSettings TrainingSettings::read(const std::string& path_or_text, Log& log) {
  const Json document = read_document(path_or_text, log);
  document.require_keys({"sparsity", "optimizer", "lr_schedule", "batch_size",
                         "gradient_accumulation_steps", "gradient_checkpointing", "distillation",
                         "save_steps", "log_steps"});
  const auto section = [&](const char* key) { return document[key].or_else(Json::object({})); };
  TrainingSettings settings{read_optimizer(section("optimizer")),
                            read_schedule(section("lr_schedule"))};
  const auto set = [&](int64_t& value, const char* key) {
    value = document[key].or_else(value).integer(1, kMaxCount);
  };
  set(settings.batch_size, "batch_size");
  set(settings.accumulation_steps, "gradient_accumulation_steps");
  if (settings.samples_per_step() > kMaxCount)
    document["gradient_accumulation_steps"].reject("at most a million samples per step");
  set(settings.save_steps, "save_steps");
  if (document.contains("log_steps")) set(settings.log_steps.emplace(1), "log_steps");
  settings.gradient_checkpointing = document["gradient_checkpointing"].or_else(true).boolean();

  const Json distillation = section("distillation");
  distillation.require_keys({"task_weight", "teacher_weight", "temperature"});
  if (!distillation.is_empty()) settings.distillation_place = distillation.place();
  Objective& loss = settings.distillation;
  loss.task_weight = distillation["task_weight"].or_else(1).number(0, 1e6);
  loss.teacher_weight = distillation["teacher_weight"].or_else(1).number(0, 1e6);
  loss.temperature = distillation["temperature"].or_else(1).number(0.01, 100);
  if (loss.task_weight + loss.teacher_weight == 0) distillation.reject("some weight above 0");

  for (const Json& holder : {document, section("optimizer")}) {
    if (!holder.contains("sparsity")) continue;
    if (settings.sparsity)
      holder["sparsity"].reject("no second `sparsity:` block, since the top level has one");
    settings.sparsity = holder["sparsity"];
  }
  settings.identity =
      document.without("save_steps").without("log_steps").without("gradient_checkpointing").dump();
  return settings;
}

}  // namespace burnish
