#include "commands.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "plan_text.h"

namespace burnish::cli {
namespace {

// A console, and a runtime that reports to it.
struct Terminal {
  explicit Terminal(const CommonFlags& flags)
      : console(flags.quiet ? Verbosity::kQuiet
                            : (flags.verbose ? Verbosity::kVerbose : Verbosity::kNormal)),
        runtime(flags.runtime) {
    runtime.on_log = [this](LogLevel level, std::string_view text) { console.log(level, text); };
    if (flags.quiet) return;
    runtime.on_progress = [this](double fraction, std::string_view activity) {
      console.progress(fraction, activity);
    };
  }

  void print(std::string_view text) {
    console.clear();
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() ||
        std::fflush(stdout) != 0) {
      fail_on_path("write", "standard output", errno);
    }
  }

  void print_row(std::string_view label, const std::string& value) {
    print(fmt::format("{:<17}{}\n", label, value));
  }

  void print_json(Json::Members members) {
    members.emplace_back("seconds", console.seconds());
    members.emplace_back("peak_memory_bytes", peak_memory());
    print(Json::object(members).dump() + "\n");
  }

  void print_usage() {
    print_row("Time", duration(console.seconds()));
    print_row("Peak memory", byte_size(peak_memory()));
  }

  Console console;
  Runtime runtime;
};

Json::Members members_of(const Evaluation& result) {
  Json::Members members = {
      {"perplexity", result.perplexity}, {"tokens", result.tokens}, {"rows", result.rows}};
  if (result.kl) {
    members.insert(members.end(), {{"reference_perplexity", *result.reference_perplexity},
                                   {"kl", *result.kl},
                                   {"top1_agreement", *result.top1_agreement}});
  }
  return members;
}

Json expert_tokens_of(const CompressResult& result) {
  Json::Members members;
  for (const auto& [name, counts] : result.expert_tokens)
    members.emplace_back(name, Json::array_of(counts));
  return Json::object(members);
}

void print_expert_tokens(Terminal& terminal, const CompressResult& result) {
  std::vector<int64_t> all;
  for (const auto& entry : result.expert_tokens)
    all.insert(all.end(), entry.second.begin(), entry.second.end());
  if (all.empty()) return;
  std::sort(all.begin(), all.end());
  terminal.print_row("Experts",
                     fmt::format("from {} to {} routed to each, with a median of {}", all.front(),
                                 count_of(all.back(), "token"), all[all.size() / 2]));
}

void print_evaluation(Terminal& terminal, const Evaluation& result) {
  terminal.print_row("Measured on", fmt::format("{} in {}", count_of(result.tokens, "token"),
                                                count_of(result.rows, "row")));
  if (!result.kl) return terminal.print_row("Perplexity", fmt::format("{:.3f}", result.perplexity));
  const double before = *result.reference_perplexity;
  terminal.print_row("Perplexity",
                     fmt::format("{:.3f} -> {:.3f} ({:+.1f}%)", before, result.perplexity,
                                 100 * (result.perplexity / before - 1)));
  terminal.print_row("KL divergence", fmt::format("{:.4g} nats a token", *result.kl));
  terminal.print_row("Top-1 agreement", fmt::format("{:.1f}%", 100 * *result.top1_agreement));
}

using Encodings = std::map<std::string, int64_t>;

Json json_of(const Encodings& encodings) {
  return Json::object({encodings.begin(), encodings.end()});
}

void print_encodings(Terminal& terminal, std::string_view label, const Encodings& encodings) {
  for (const auto& [description, count] : encodings) {
    terminal.print_row(std::exchange(label, ""),
                       fmt::format("{} as {}", count_of(count, "layer"), description));
  }
}

void print_warning_count(Terminal& terminal, const std::vector<std::string>& warnings) {
  if (warnings.empty()) return;
  terminal.print_row("Warnings", fmt::format("{}, printed above", warnings.size()));
}

void print_plan(Terminal& terminal, const CompressResult& result) {
  terminal.print_row("Scheme", fmt::format("{}, by {}", printable(result.scheme), result.method));
  if (result.pruned_layers + result.sparse_layers > 0) {
    const int64_t layers = result.pruned_layers;
    terminal.print_row("Sparsity",
                       fmt::format("{:.2f}% zeros in {}", 100 * result.sparsity,
                                   layers > 0 ? count_of(layers, "layer") : "the linear layers"));
  }
  if (result.pruned_layers > 0 && result.sparse_format.empty()) {
    terminal.print_row(
        "", "Zeros are stored dense, the one form that current runtimes read. That saves");
    terminal.print_row("", "no space or time; --sparse-format gives smaller files.");
  }
  if (result.training_steps > 0) {
    const std::string loss =
        result.training_loss ? fmt::format(", to a loss of {:.4f}", *result.training_loss) : "";
    terminal.print_row("Training", count_of(result.training_steps, "step") + loss);
  }
  print_encodings(terminal, "Stored", result.encodings);
  terminal.print_row("Size",
                     fmt::format("{} -> {}, of which {} is dense", byte_size(result.input_bytes),
                                 byte_size(result.output_bytes), byte_size(result.dense_bytes)));
  if (result.quantized_layers == 0) return;
  terminal.print_row("Bits a weight", fmt::format("{:.2f} in {}", result.bits_per_weight,
                                                  count_of(result.quantized_layers, "layer")));
}

std::string calibration_of(const CompressResult& result) {
  return fmt::format("{} in {}", count_of(result.calibration_tokens, "token"),
                     count_of(result.calibration_rows, "row"));
}

void print_dry_run(Terminal& terminal, const CompressResult& result) {
  terminal.print(plan_text(result));
  print_plan(terminal, result);
  if (!result.sparse_format.empty())
    terminal.print_row("Sparse storage", result.sparse_format + ", which these sizes leave out");
  if (result.calibration_rows > 0)
    terminal.print_row("Calibration", "up to " + calibration_of(result));
  terminal.print_row("Peak memory", "about " + byte_size(result.expected_memory_bytes));
  print_warning_count(terminal, result.warnings);
}

// The warnings of a long job have scrolled away by its end. Those of the work itself come last.
void print_summary(Terminal& terminal, const std::string& output, const CompressResult& result) {
  constexpr size_t kRepeated = 10;
  terminal.print_row("Wrote", output);
  print_plan(terminal, result);
  if (result.quantized_layers > 0 && result.weight_error > 0) {
    terminal.print_row("Weight error", fmt::format("{:.2f}%", 100 * result.weight_error));
  }
  if (result.calibration_rows > 0) terminal.print_row("Calibrated on", calibration_of(result));
  print_expert_tokens(terminal, result);
  if (result.evaluation) print_evaluation(terminal, *result.evaluation);
  terminal.print_usage();
  print_warning_count(terminal, result.warnings);
  if (result.calibration_rows == 0) return;
  const size_t count = std::min(result.warnings.size(), kRepeated);
  for (const std::string& warning : std::span(result.warnings).last(count)) {
    terminal.print_row("", printable(warning));
  }
}

Json::Members plan_members(const CompressResult& result) {
  std::vector<Json> selectors;
  for (const auto& [place, selector, ignores, modules] : result.selectors) {
    selectors.push_back(Json::object({{"place", place},
                                      {"selector", selector},
                                      {"ignores", ignores},
                                      {"modules", Json::array_of(modules)}}));
  }
  std::vector<Json> modules;
  for (const auto& [name, encoding, method] : result.modules) {
    modules.push_back(Json::object({{"name", name}, {"encoding", encoding}, {"method", method}}));
  }
  return {{"selectors", Json::array(selectors)}, {"modules", Json::array(modules)}};
}

template <typename T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json::Members members_of(const Diff& result) {
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  std::vector<Json> config;
  for (const auto& [key, first, second] : result.config) {
    config.push_back(Json::object(
        {{"key", key}, {"first", Json::parse(first, key)}, {"second", Json::parse(second, key)}}));
  }
  std::vector<Json> tensors;
  for (const TensorDifference& tensor : result.tensors) {
    tensors.push_back(Json::object({{"name", tensor.name},
                                    {"first", text_or_null(tensor.first)},
                                    {"second", text_or_null(tensor.second)},
                                    {"elements", json_of(tensor.elements)},
                                    {"differing_elements", json_of(tensor.differing_elements)},
                                    {"max_difference", json_of(tensor.max_difference)},
                                    {"relative_difference", json_of(tensor.relative_difference)}}));
  }
  return {{"same", result.same()},
          {"tensor_count", result.tensor_count},
          {"config", Json::array(config)},
          {"tensors", Json::array(tensors)}};
}

std::string describe(const TensorDifference& tensor) {
  if (tensor.second.empty()) return "only in the first, " + tensor.first;
  if (tensor.first.empty()) return "only in the second, " + tensor.second;
  std::string text = tensor.first == tensor.second ? "" : tensor.first + " -> " + tensor.second;
  if (!tensor.elements) return text;
  text += fmt::format("{}{} of {} changed", text.empty() ? "" : ", ", *tensor.differing_elements,
                      count_of(*tensor.elements, "element"));
  if (tensor.max_difference) text += fmt::format(", by up to {:.3g}", *tensor.max_difference);
  if (tensor.relative_difference) {
    text += fmt::format(" and {:.3g}% in norm", 100 * *tensor.relative_difference);
  }
  return text;
}

void print_diff(Terminal& terminal, const Diff& result, bool verbose) {
  const size_t lines = verbose ? SIZE_MAX : 40;
  const size_t letters = verbose ? SIZE_MAX : 100;
  for (const auto& [key, first, second] : result.config) {
    terminal.print(fmt::format("config {}: {} -> {}\n", printable(key), printable(first, letters),
                               printable(second, letters)));
  }
  for (size_t i = 0; i < std::min(result.tensors.size(), lines); ++i) {
    terminal.print(fmt::format("tensor {}: {}\n", printable(result.tensors[i].name),
                               describe(result.tensors[i])));
  }
  if (result.tensors.size() > lines) {
    terminal.print(
        fmt::format("...and {} more; --verbose lists all.\n", result.tensors.size() - lines));
  }
  const std::string tensors = count_of(result.tensor_count, "tensor");
  terminal.print(result.same() ? fmt::format("The config and {} are the same.\n", tensors)
                               : fmt::format("Differences in {} of {}, and in {} of the config.\n",
                                             result.tensors.size(), tensors,
                                             count_of(std::ssize(result.config), "key")));
}

}  // namespace

void run_compress(const CompressOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const CompressResult result = compress(options, terminal.runtime);
  if (!flags.json) {
    return options.dry_run ? print_dry_run(terminal, result)
                           : print_summary(terminal, options.output, result);
  }
  Json::Members members = options.dry_run ? plan_members(result) : Json::Members();
  members.insert(
      members.end(),
      {{"scheme", result.scheme},
       {"method", result.method},
       {"group_size", result.group_size},
       {"input_bytes", result.input_bytes},
       {"output_bytes", result.output_bytes},
       {"dense_bytes", result.dense_bytes},
       {"quantized_layers", result.quantized_layers},
       {"encodings", json_of(result.encodings)},
       {"bits_per_weight", result.bits_per_weight},
       {"weight_error", result.weight_error},
       {"calibration_rows", result.calibration_rows},
       {"calibration_tokens", result.calibration_tokens},
       {"evaluation", result.evaluation ? Json::object(members_of(*result.evaluation)) : Json()},
       {"expected_memory_bytes", result.expected_memory_bytes},
       {"expert_tokens", expert_tokens_of(result)},
       {"pruned_layers", result.pruned_layers},
       {"sparsity", result.sparsity},
       {"sparse_format", result.sparse_format.empty() ? "dense" : result.sparse_format},
       {"sparse_layers", result.sparse_layers},
       {"training_steps", result.training_steps},
       {"training_loss", json_of(result.training_loss)},
       {"warnings", Json::array_of(result.warnings)}});
  terminal.print_json(members);
}

void run_convert(const ConvertOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const ConvertResult result = convert(options, terminal.runtime);
  if (flags.json) {
    return terminal.print_json({{"input_bytes", result.input_bytes},
                                {"output_bytes", result.output_bytes},
                                {"encodings", json_of(result.encodings)},
                                {"warnings", Json::array_of(result.warnings)}});
  }
  terminal.print_row("Wrote", fmt::format("{}, as {}", options.output, lower_case(options.to)));
  print_encodings(terminal, "From", result.encodings);
  terminal.print_row("Size", fmt::format("{} -> {}", byte_size(result.input_bytes),
                                         byte_size(result.output_bytes)));
  terminal.print_usage();
  print_warning_count(terminal, result.warnings);
}

bool run_diff(const DiffOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const Diff result = diff(options, terminal.runtime);
  if (flags.json) {
    terminal.print_json(members_of(result));
  } else {
    print_diff(terminal, result, flags.verbose);
  }
  return result.same();
}

void run_eval(const EvaluateOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const Evaluation result = evaluate(options, terminal.runtime);
  if (flags.json) return terminal.print_json(members_of(result));
  print_evaluation(terminal, result);
  terminal.print_usage();
}

void run_generate(GenerateOptions options, const CommonFlags& flags) {
  Terminal terminal(flags);
  // Several answers would interleave, so those are printed at the end.
  const bool streams = !flags.json && options.prompts.size() == 1;
  if (streams)
    options.on_text = [&](size_t /*prompt*/, std::string_view text) { terminal.print(text); };
  const std::vector<Completion> completions = generate(options, terminal.runtime);

  std::vector<Json> objects;
  for (size_t i = 0; i < completions.size(); ++i) {
    const Completion& completion = completions[i];
    objects.push_back(Json::object({{"text", completion.text},
                                    {"token_ids", Json::array_of(completion.token_ids)},
                                    {"prompt_tokens", completion.prompt_tokens},
                                    {"finished", completion.finished}}));
    if (flags.json) continue;
    terminal.print(streams ? "\n"
                           : fmt::format("{}> {}\n{}\n", i > 0 ? "\n" : "", options.prompts[i],
                                         completion.text));
    if (const int64_t count = std::ssize(completion.token_ids); !completion.finished) {
      terminal.console.log(
          LogLevel::kNote,
          fmt::format("Stopped after {}, at {}.", count_of(count, "token"),
                      count == options.max_tokens ? "--max-tokens" : "the end of the context"));
    }
  }
  if (flags.json) terminal.print_json({{"completions", Json::array(objects)}});
}

void run_tokenize(const TokenizeOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const TokenizeResult result = tokenize(options, terminal.runtime);
  if (flags.json) {
    return terminal.print_json({{"rows", result.rows},
                                {"tokens", result.tokens},
                                {"image_rows", result.image_rows},
                                {"output_bytes", result.output_bytes}});
  }
  terminal.print_row("Wrote",
                     fmt::format("{}, {}", options.output, byte_size(result.output_bytes)));
  terminal.print_row("Rows", fmt::format("{}, {} with images", result.rows, result.image_rows));
  terminal.print_row("Tokens", count_of(result.tokens, "token"));
}

void run_train(const TrainOptions& options, const CommonFlags& flags) {
  Terminal terminal(flags);
  const TrainResult result = train(options, terminal.runtime);
  if (flags.json) {
    return terminal.print_json(
        {{"steps", result.steps},
         {"resumed_from", result.resumed_from},
         {"tokens", result.tokens},
         {"loss", result.losses.back()},
         {"losses", Json::array_of(result.losses)},
         {"sparsity", result.sparsity},
         {"masked_tensors", result.masked_tensors},
         {"output_bytes", result.output_bytes},
         {"evaluation", result.evaluation ? Json::object(members_of(*result.evaluation)) : Json()},
         {"warnings", Json::array_of(result.warnings)}});
  }
  terminal.print_row("Wrote",
                     fmt::format("{}, {}", options.output, byte_size(result.output_bytes)));
  terminal.print_row("Training", fmt::format("{} on {}", count_of(result.steps, "step"),
                                             count_of(result.tokens, "token")));
  terminal.print_row("Loss",
                     fmt::format("{:.4f} -> {:.4f}", result.losses.front(), result.losses.back()));
  terminal.print_row("Sparsity", fmt::format("{:.2f}% in {}", 100 * result.sparsity,
                                             count_of(result.masked_tensors, "tensor")));
  if (result.evaluation) print_evaluation(terminal, *result.evaluation);
  terminal.print_usage();
  print_warning_count(terminal, result.warnings);
}

}  // namespace burnish::cli
