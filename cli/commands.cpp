#include "commands.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "commands/result_json.h"
#include "io/output_folder.h"
#include "plan_text.h"

namespace burnish::cli {
namespace {

void print_expert_tokens(Terminal& terminal, const CompressResult& result) {
  std::vector<int64_t> all;
  for (const auto& entry : result.expert_tokens)
    all.insert(all.end(), entry.second.begin(), entry.second.end());
  if (all.empty()) return;
  std::sort(all.begin(), all.end());
  terminal.print_row("Experts",
                     fmt::format("each received from {} to {}, with a median of {}", all.front(),
                                 count_of(all.back(), "token"), all[all.size() / 2]));
}

std::string data_size(int64_t tokens, int64_t samples) {
  return count_of(tokens, "token") + " in " + count_of(samples, "sample");
}

void print_evaluation(Terminal& terminal, const Evaluation& result) {
  constexpr int64_t kFewTokens = 256;
  const char* caveat = result.tokens < kFewTokens ? ", too few for a reliable result" : "";
  terminal.print_row("Measured on", data_size(result.tokens, result.rows) + caveat);
  if (!result.kl) return terminal.print_row("Perplexity", fmt::format("{:.3f}", result.perplexity));
  const double before = *result.reference_perplexity;
  terminal.print_row("Perplexity",
                     fmt::format("{:.3f} -> {:.3f} ({:+.1f}%)", before, result.perplexity,
                                 100 * (result.perplexity / before - 1)));
  terminal.print_row("KL divergence", fmt::format("{:.4g} nats per token", *result.kl));
  if (result.image_kl)
    terminal.print_row("", fmt::format("{:.4g} in samples with images", *result.image_kl));
  terminal.print_row("Top-1 agreement", fmt::format("{:.1f}%", 100 * *result.top1_agreement));
  if (!result.verdict.empty()) terminal.print_row("Verdict", result.verdict_text);
}

void print_similarity(Terminal& terminal, const OutputSimilarity& result) {
  terminal.print_row("Measured on", count_of(result.rows, "sample"));
  terminal.print_row("Embeddings",
                     fmt::format("cosine {:.5f} with the source's", result.embedding_cosine));
  if (result.score_error)
    terminal.print_row("Score error", fmt::format("{:.2f}%", 100 * *result.score_error));
  if (result.label_agreement)
    terminal.print_row("Same label", fmt::format("{:.1f}%", 100 * *result.label_agreement));
}

void print_warning_count(Terminal& terminal, const std::vector<std::string>& warnings) {
  if (warnings.empty()) return;
  terminal.print_row("Warnings", fmt::format("{}, printed above", warnings.size()));
}

// The last lines about a job that wrote a model.
void print_ending(Terminal& terminal, const std::string& output,
                  const std::vector<std::string>& warnings) {
  terminal.print_row("Report", fs::path(output) / kReportPage);
  terminal.print_usage();
  print_warning_count(terminal, warnings);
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
        "", "Zeros are stored dense, the only form that current runtimes read. This saves");
    terminal.print_row("", "no space or time; --sparse-format gives smaller files.");
  }
  if (result.training_steps > 0) {
    const std::string loss =
        result.training_loss ? fmt::format(", to a loss of {:.4f}", *result.training_loss) : "";
    terminal.print_row("Training", count_of(result.training_steps, "step") + loss);
  }
  terminal.print_encodings("Stored", result.encodings);
  terminal.print_row("Size",
                     fmt::format("{} -> {}, of which {} is dense", byte_size(result.input_bytes),
                                 byte_size(result.output_bytes), byte_size(result.dense_bytes)));
  terminal.print_runtimes(result.runtimes);
  const bool vllm_may_load = !result.runtimes.empty() && result.runtimes[0].status != "refuses";
  if (const auto& sizes = result.tensor_parallel_sizes; !sizes.empty() && vllm_may_load)
    terminal.print_row("Tensor parallel",
                       fmt::format("vLLM supports the sizes {}", fmt::join(sizes, ", ")));
  if (result.quantized_layers == 0) return;
  terminal.print_row("Bits per weight", fmt::format("{:.2f} in {}", result.bits_per_weight,
                                                    count_of(result.quantized_layers, "layer")));
}

void print_dry_run(Terminal& terminal, const CompressResult& result) {
  terminal.print(plan_text(result));
  print_plan(terminal, result);
  if (!result.sparse_format.empty())
    terminal.print_row("Sparse storage",
                       result.sparse_format + "; the sizes above do not include its saving");
  if (result.calibration_rows > 0)
    terminal.print_row("Calibration",
                       "up to " + data_size(result.calibration_tokens, result.calibration_rows));
  terminal.print_row("Peak memory", "about " + byte_size(result.expected_memory_bytes));
  if (result.spilled_bytes > 0)
    terminal.print_row(
        "", fmt::format("and {} of hidden states on disk", byte_size(result.spilled_bytes)));
  print_warning_count(terminal, result.warnings);
}

// A long job's warnings have scrolled away by the time it ends, so the summary repeats the last
// few. Warnings from calibration come last.
void print_summary(Terminal& terminal, const std::string& output, const CompressResult& result) {
  constexpr size_t kRepeated = 10;
  terminal.print_row("Wrote", output);
  print_plan(terminal, result);
  if (result.quantized_layers > 0 && result.weight_error > 0) {
    terminal.print_row("Weight error", fmt::format("{:.2f}%", 100 * result.weight_error));
  }
  if (result.calibration_rows > 0)
    terminal.print_row("Calibrated on",
                       data_size(result.calibration_tokens, result.calibration_rows));
  print_expert_tokens(terminal, result);
  if (result.similarity) print_similarity(terminal, *result.similarity);
  if (result.evaluation) print_evaluation(terminal, *result.evaluation);
  print_ending(terminal, output, result.warnings);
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
  return {{"selectors", Json::array(selectors)}, {"modules", json_of(result.modules)}};
}

Json::Members diff_members(const Diff& result) {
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

void print_diff(Terminal& terminal, const Diff& result) {
  const size_t lines = terminal.verbose ? SIZE_MAX : 40;
  const size_t letters = terminal.verbose ? SIZE_MAX : 100;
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

void run_command(Terminal& terminal, const CompressOptions& options) {
  if (!options.dry_run) explain_interruptions();
  const CompressResult result = compress(options, terminal.runtime());
  if (!terminal.json) {
    return options.dry_run ? print_dry_run(terminal, result)
                           : print_summary(terminal, options.output, result);
  }
  Json::Members members = members_of(result);
  members.insert(members.end(), {{"expected_memory_bytes", result.expected_memory_bytes},
                                 {"spilled_bytes", result.spilled_bytes},
                                 {"resumed", result.resumed}});
  if (options.dry_run) {
    std::ranges::find(members, "weight_error", &Json::Members::value_type::first)->second = Json();
    std::ranges::move(plan_members(result), std::back_inserter(members));
  }
  terminal.print_json(members);
}

void run_command(Terminal& terminal, const ConvertOptions& options) {
  explain_interruptions();
  const ConvertResult result = convert(options, terminal.runtime());
  if (terminal.json) return terminal.print_json(members_of(result));
  terminal.print_row("Wrote", fmt::format("{}, as {}", options.output, lower_case(options.to)));
  terminal.print_encodings("From", result.encodings);
  terminal.print_row("Size", fmt::format("{} -> {}", byte_size(result.input_bytes),
                                         byte_size(result.output_bytes)));
  terminal.print_runtimes(result.runtimes);
  print_ending(terminal, options.output, result.warnings);
}

void run_command(Terminal& terminal, const DiffOptions& options) {
  const Diff result = diff(options, terminal.runtime());
  if (!result.same()) terminal.status = kFound;
  if (terminal.json) return terminal.print_json(diff_members(result));
  print_diff(terminal, result);
}

void run_command(Terminal& terminal, const EvaluateOptions& options) {
  const Evaluation result = evaluate(options, terminal.runtime());
  if (terminal.json) return terminal.print_json(members_of(result));
  print_evaluation(terminal, result);
  terminal.print_usage();
}

void run_command(Terminal& terminal, GenerateOptions options) {
  // Several streamed completions would interleave, so a batch is printed at the end.
  const bool streams = !terminal.json && options.prompts.size() == 1;
  if (streams)
    options.on_text = [&](size_t /*prompt*/, std::string_view text) { terminal.print(text); };
  const std::vector<Completion> completions = generate(options, terminal.runtime());

  std::vector<Json> objects;
  for (size_t i = 0; i < completions.size(); ++i) {
    const Completion& completion = completions[i];
    objects.push_back(Json::object({{"text", completion.text},
                                    {"token_ids", Json::array_of(completion.token_ids)},
                                    {"prompt_tokens", completion.prompt_tokens},
                                    {"finished", completion.finished}}));
    if (terminal.json) continue;
    terminal.print(streams ? "\n"
                           : fmt::format("{}> {}\n{}\n", i > 0 ? "\n" : "", options.prompts[i],
                                         completion.text));
    if (const int64_t count = std::ssize(completion.token_ids); !completion.finished) {
      terminal.log(
          LogLevel::kNote,
          fmt::format("Stopped after {}, at {}.", count_of(count, "token"),
                      count == options.max_tokens ? "--max-tokens" : "the end of the context"));
    }
  }
  if (terminal.json) terminal.print_json({{"completions", Json::array(objects)}});
}

void run_command(Terminal& terminal, const TokenizeOptions& options) {
  const TokenizeResult result = tokenize(options, terminal.runtime());
  if (terminal.json) {
    return terminal.print_json({{"rows", result.rows},
                                {"tokens", result.tokens},
                                {"image_rows", result.image_rows},
                                {"output_bytes", result.output_bytes}});
  }
  terminal.print_row("Wrote", options.output + ", " + byte_size(result.output_bytes));
  terminal.print_row("Samples", fmt::format("{}, {} with images", result.rows, result.image_rows));
  terminal.print_row("Tokens", count_of(result.tokens, "token"));
}

void run_command(Terminal& terminal, const TrainOptions& options) {
  explain_interruptions();
  const TrainResult result = train(options, terminal.runtime());
  if (terminal.json) {
    Json::Members members = members_of(result);
    members.emplace_back("resumed_from", result.resumed_from);
    members.emplace_back("checkpoint", text_or_null(result.checkpoint));
    return terminal.print_json(members);
  }
  terminal.print_row("Wrote", options.output + ", " + byte_size(result.output_bytes));
  terminal.print_row("Training", fmt::format("{} on {}", count_of(result.steps, "step"),
                                             count_of(result.tokens, "token")));
  terminal.print_row("Loss",
                     fmt::format("{:.4f} -> {:.4f}", result.losses.front(), result.losses.back()));
  terminal.print_row("Sparsity", fmt::format("{:.2f}% in {}", 100 * result.sparsity,
                                             count_of(result.masked_tensors, "tensor")));
  if (result.evaluation) print_evaluation(terminal, *result.evaluation);
  if (!result.checkpoint.empty()) terminal.print_row("Checkpoint", result.checkpoint);
  print_ending(terminal, options.output, result.warnings);
}

}  // namespace burnish::cli
