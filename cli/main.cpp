// The command line: flags in, exit status out.

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/text.h"
#include "burnish/version.h"
#include "commands.h"
#include "completion.h"
#include "execution/transport.h"
#include "pipeline/planning/conversion_plan.h"
#include "recipe/flags.h"

namespace burnish::cli {
namespace {

enum ExitStatus { kDone = 0, kFound = 1, kBadInput = 2, kMachineFailed = 3, kUnsupported = 4 };

constexpr const char* kModelHelp = "A model's folder, or its Hugging Face hub id";
constexpr const char* kLengthHelp =
    "Most tokens in a row [2048, or the model's context if shorter; 512 for self]";
constexpr const char* kDatasetHelp = "A file, a folder, a hub id, or self for the model's own text";

CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& description,
                      const std::string& example, CommonFlags& flags) {
  CLI::App* command = app.add_subcommand(name, description);
  command->footer("Example:\n  burnish " + name + " " + example);
  const std::string group = "General";
  command->add_option("--threads", flags.runtime.threads, "Threads to use [all cores]")
      ->group(group);
  command->add_option("--device", flags.runtime.device, "Where to compute: cpu or cuda [cpu]")
      ->group(group);
  command
      ->add_option_function<std::string>(
          "--memory",
          [&](const std::string& size) {
            flags.runtime.memory = parse_byte_size(size, "--memory");
          },
          "The most to use, such as 8GB [what is free]")
      ->type_name("SIZE")
      ->group(group);
  command->add_flag("--json", flags.json, "Print the result as one JSON object")->group(group);
  CLI::Option* quiet =
      command->add_flag("-q,--quiet", flags.quiet, "Show only warnings and the result")
          ->group(group);
  command->add_flag("-v,--verbose", flags.verbose, "Show more detail")
      ->excludes(quiet)
      ->group(group);
  return command;
}

void add_ranks(CLI::App& command, CommonFlags& flags, const std::string& what) {
  command
      .add_option("--tp", flags.runtime.ranks,
                  "Ranks that divide " + what + " [1, or all of mpirun's]")
      ->check([](const std::string& text) {
        const std::string launched = std::to_string(find_launch().count);
        return launched == "1" || text == launched ? ""
                                                   : "the launcher started " + launched + " ranks";
      })
      ->group("General");
}

// For a command that ranks do not divide. A launcher's other processes would be in the first's way.
void run_once(CLI::App& command, const std::function<void()>& run) {
  if (find_launch().own == 0) command.callback(run);
}

CLI::Option* add_image_options(CLI::App& command, std::vector<std::string>& options) {
  return command
      .add_option("--image-option", options,
                  "A setting of the image processor, as in max_pixels=200704")
      ->allow_extra_args(false);
}

void add_adapter(CLI::App& command, std::string& adapter) {
  command.add_option("--adapter", adapter,
                     "A LoRA adapter to merge into MODEL: a folder or hub id");
}

void add_reading(CLI::App& command, DatasetOptions& options) {
  const std::string group = "Reading the dataset";
  command
      .add_option("--split", options.split,
                  "Such as 'test[:512]' or 'train[:5%]' [train, or the only one]")
      ->group(group);
  command.add_option("--subset", options.subset, "The config of a hub dataset that has several")
      ->group(group);
  command
      .add_option("--text-column", options.text_column,
                  "The column with text or messages [recognised by name]")
      ->group(group);
  command
      .add_flag("--streaming", options.streaming,
                "Take a hub dataset's first rows, and download no others")
      ->group(group);
  command
      .add_flag("--concatenate", options.concatenate,
                "Join rows of text, and split them into windows")
      ->group(group);
  command
      .add_option("--dvc-repository", options.dvc_repository,
                  "For a dataset named dvc://PATH [this one]")
      ->group(group);
  add_image_options(command, options.image_options)->group(group);
}

void add_max_kl(CLI::App& command, std::optional<double>& max_kl) {
  command.add_option("--max-kl", max_kl,
                     "Exit 1 and publish nothing above this KL; inf for no limit [by the scheme]");
}

constexpr const char* kTeacherHelp = "A model to distil from, usually the dense one";

void add_sparsity(CLI::App& command, CompressOptions& options) {
  const std::string group = "Sparsity";
  command.add_option("--sparsity", options.sparsity, "Prune first: a share such as 0.5, or 2:4")
      ->group(group);
  command.add_option("--prune", options.prune, list_of(pruner_names()) + " [sparsegpt]")
      ->group(group);
  command
      .add_option("--sparse-format", options.sparse_format,
                  "sparse-bitmask, sparse-24-bitmask or marlin-24 [dense]")
      ->group(group);
  command
      .add_option("--sparse-targets", options.sparse_targets,
                  "A layer to store in it: its name, or re:PATTERN [those that gain]")
      ->allow_extra_args(false)
      ->group(group);
  command.add_option("--sparse-ignore", options.sparse_ignore, "A layer to store dense")
      ->allow_extra_args(false)
      ->group(group);
  const std::string stages = "For a recipe's training stages";
  command.add_option("--steps", options.steps, "Of the optimizer, in each [as its epochs say]")
      ->group(stages);
  command.add_option("--config", options.config, "A YAML file with the optimizer and batch size")
      ->group(stages);
  command.add_option("--teacher", options.teacher, kTeacherHelp)->group(stages);
}

void add_runtime(CLI::App& command, std::string& runtime) {
  command.add_option("--runtime", runtime,
                     "Write for vllm, transformers or none [both, or else vllm]");
}

void add_compress(CLI::App& app, CompressOptions& options, CommonFlags& flags) {
  CLI::App* command = add_command(
      app, "compress", "Prune or quantize a model and write a compressed-tensors checkpoint",
      "HuggingFaceTB/SmolLM2-135M-Instruct -o out --scheme W4A16 --dataset chat.jsonl", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("-o,--output", options.output, "The folder to write");
  command->add_option("--recipe", options.recipe, "An llm-compressor recipe, instead of --scheme");
  command->add_option("--scheme", options.scheme,
                      "W4A16, FP8_DYNAMIC, NVFP4, W8A8 or another preset; a list for --fit");
  command
      ->add_option("--fit", options.fit,
                   "Choose each layer's scheme for weights of 4.5GB or 4.25bits")
      ->type_name("SIZE");
  command
      ->add_option("--layer-scheme", options.layer_schemes,
                   "Another preset for some layers, as in 're:.*down_proj=FP8_DYNAMIC'")
      ->allow_extra_args(false);
  command->add_option(
      "--method", options.method,
      list_of(method_names()) + " [search; refine with a dataset; distill with --fit]");
  command->add_option("--group-size", options.group_size,
                      "Columns that share a scale; -1 for whole rows [128, 64 or 32, to fit]");
  command->add_option("--ignore", options.ignore, "Keep a layer dense: its name, or re:PATTERN")
      ->allow_extra_args(false);
  command->add_option("--dataset", options.dataset,
                      std::string(kDatasetHelp) + " [self, if needed]");
  command->add_option("--samples", options.samples, "Rows to calibrate on [128]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--eval-samples", options.eval_samples,
                      "Other rows to measure the result on; 0 skips that [8]");
  command->add_option("--seed", options.seed, "For choosing or sampling rows [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  command->add_flag("--dry-run", options.dry_run, "Only print the plan, its size and its memory");
  command->add_option("--expert-tokens", options.expert_tokens,
                      "Calibrate each expert on all tokens, or on those routed to it [all]");
  add_runtime(*command, options.runtime);
  command->add_option("--gpu", options.gpu, "Refuse a plan that vLLM would not run on this GPU");
  add_reading(*command, options.reading);
  add_max_kl(*command, options.max_kl);
  add_sparsity(*command, options);
  add_ranks(*command, flags, "the work");
  command->callback([&] { run_compress(options, flags); });
}

void add_convert(CLI::App& app, ConvertOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "convert", "Decode a quantized model, or change its layout without loss",
                  "awq-model -o out --to compressed-tensors", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->add_option("--to", options.to, list_of(conversion_targets()))->required();
  add_runtime(*command, options.runtime);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  command->callback([&] { run_convert(options, flags); });
}

void add_check(CLI::App& app, CheckOptions& options, CommonFlags& flags, ExitStatus& status) {
  CLI::App* command =
      add_command(app, "check", "Look for faults in anyone's checkpoint; exit 1 if it has any",
                  "out --gpu H100", flags);
  const auto named = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  command->add_option("MODEL", options.model, kModelHelp)->required();
  command
      ->add_option("--gpu", options.gpu, "Say whether vLLM loads it there: H100, 'RTX 4090', 8.9")
      ->check(named);
  command->add_option("--tp", options.tensor_parallel,
                      "The same for vLLM's tensor-parallel size [1]");
  CLI::Option* fix =
      command->add_flag("--fix")->description("Write a repaired copy, and check that");
  CLI::Option* output =
      command->add_option("-o,--output", options.output, "The folder for it")->check(named);
  fix->needs(output->needs(fix));
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder")
      ->needs(fix);
  run_once(*command, [&] {
    const CheckOutcome outcome = run_check(options, flags);
    status = outcome == CheckOutcome::kSound ? kDone : kFound;
    if (outcome == CheckOutcome::kUnsupported) status = kUnsupported;
  });
}

void add_diff(CLI::App& app, DiffOptions& options, CommonFlags& flags, ExitStatus& status) {
  CLI::App* command =
      add_command(app, "diff", "List what differs between two checkpoints; exit 1 if anything does",
                  "HuggingFaceTB/SmolLM2-135M-Instruct out --decoded", flags);
  command->add_option("FIRST", options.first, kModelHelp)->required();
  command->add_option("SECOND", options.second, "The same")->required();
  command->add_flag("--decoded", options.decoded,
                    "Compare the weights' values, not the stored bits");
  run_once(*command, [&] { status = run_diff(options, flags) ? kDone : kFound; });
}

void add_eval(CLI::App& app, EvaluateOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "eval", "Measure perplexity, and distance from a reference model",
                  "out --reference HuggingFaceTB/SmolLM2-135M-Instruct --dataset wiki.txt", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("--dataset", options.dataset, kDatasetHelp)->required();
  command->add_option("--reference", options.reference,
                      "Also give KL and agreement with this model");
  command->add_option("--samples", options.samples,
                      "Rows to use, from the start [8, or more up to 16,384 tokens]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--seed", options.seed, "For sampling self [0]")
      ->check(CLI::NonNegativeNumber);
  add_reading(*command, options.reading);
  add_ranks(*command, flags, "the model");
  command->callback([&] { run_eval(options, flags); });
}

void add_generate(CLI::App& app, GenerateOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "generate", "Answer prompts with a dense or compressed model",
                  "out --prompt \"Why is the sky blue?\"", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("--prompt", options.prompts, "Repeat it to answer several in one batch")
      ->required()
      ->allow_extra_args(false);
  command
      ->add_option("--image", options.images,
                   "A file to show before each prompt; repeat it for more")
      ->allow_extra_args(false);
  add_image_options(*command, options.image_options);
  command->add_option("--max-tokens", options.max_tokens, "Most new tokens for each prompt [256]");
  command->add_option("--temperature", options.temperature, "0 takes the likeliest token [0]");
  command->add_option("--seed", options.seed, "For sampling [0]")->check(CLI::NonNegativeNumber);
  command->add_flag("--raw", options.raw, "Continue the prompt as it is, with no chat template");
  add_ranks(*command, flags, "the model");
  command->callback([&] { run_generate(options, flags); });
}

void add_tokenize(CLI::App& app, TokenizeOptions& options, CommonFlags& flags) {
  CLI::App* command = add_command(
      app, "tokenize", "Save a dataset as a token set, which any --dataset takes",
      "HuggingFaceTB/SmolLM2-135M-Instruct --dataset ultrachat --samples 512 -o chat.safetensors",
      flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  command->add_option("-o,--output", options.output, "The .safetensors file to write")->required();
  command->add_option("--dataset", options.dataset, "A file, a folder or a hub id")->required();
  command->add_option("--samples", options.samples, "Rows to draw [all]");
  command->add_option("--seed", options.seed, "For drawing them [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier token set of that name");
  add_reading(*command, options.reading);
  run_once(*command, [&] { run_tokenize(options, flags); });
}

void add_train(CLI::App& app, TrainOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "train", "Train a model under sparse masks; the same command resumes",
                  "pruned -o out --dataset chat.jsonl --steps 200 --config 'sparsity: "
                  "{init_method: from_zeros}'",
                  flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->add_option("--dataset", options.dataset, kDatasetHelp)->required();
  command
      ->add_option("--config", options.config, "A YAML file with a sparsity: block, or that text")
      ->required();
  command->add_option("--steps", options.steps, "Of the optimizer")->required();
  command->add_option("--teacher", options.teacher, kTeacherHelp);
  command->add_option("--samples", options.samples,
                      "Rows to train on [all that are not measured on]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--eval-samples", options.eval_samples,
                      "Other rows to measure the result on; 0 skips that [8]");
  command->add_option("--seed", options.seed, "For the order of rows, and random masks [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  add_reading(*command, options.reading);
  add_max_kl(*command, options.max_kl);
  add_ranks(*command, flags, "each batch");
  command->callback([&] { run_train(options, flags); });
}

void add_completion(CLI::App& app, std::string& shell) {
  CLI::App* command =
      app.add_subcommand("completion", "Print a script that completes these commands");
  command->footer("Example:\n  burnish completion bash >> ~/.bashrc");
  command->add_option("SHELL", shell)->required()->check(CLI::IsMember(shell_names()));
  command->callback([&] { fmt::print("{}", completion_script(shell)); });
}

void require_command(CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  if (std::count(names.begin(), names.end(), word) > 0) return;
  throw InputError("Unknown command \"{}\". The commands are {}.", word, list_of(names));
}

int run(int argc, char** argv) {
  CLI::App app("Burnish compresses language models for vLLM and transformers.", "burnish");
  app.set_version_flag("--version", "burnish " + std::string(version()));
  app.require_subcommand(0, 1);
  CommonFlags flags;
  const Launch launch = find_launch();
  flags.runtime.ranks = launch.count;
  // Only the first rank prints. It hears of any other's failure.
  for (std::FILE* stream : {stdout, stderr}) {
    if (launch.own > 0) static_cast<void>(std::freopen("/dev/null", "w", stream) != nullptr);
  }
  ExitStatus status = kDone;
  CheckOptions check_options;
  CompressOptions compress_options;
  ConvertOptions convert_options;
  DiffOptions diff_options;
  EvaluateOptions evaluate_options;
  GenerateOptions generate_options;
  TokenizeOptions tokenize_options;
  TrainOptions train_options;
  add_compress(app, compress_options, flags);
  add_eval(app, evaluate_options, flags);
  add_generate(app, generate_options, flags);
  add_train(app, train_options, flags);
  add_convert(app, convert_options, flags);
  add_check(app, check_options, flags, status);
  add_diff(app, diff_options, flags, status);
  add_tokenize(app, tokenize_options, flags);
  std::string shell;
  add_completion(app, shell);
  if (argc > 1 && argv[1] == kCompletionRequest) {
    for (const std::string& word : complete(app, {argv + 2, argv + argc})) fmt::print("{}\n", word);
    return kDone;
  }
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    if (!words.empty() && words[0] == "help") {
      std::erase(words, "help");
      words.emplace_back("--help");
    }
    if (!words.empty() && !words[0].starts_with('-')) require_command(app, words[0]);
    app.parse(std::vector(words.rbegin(), words.rend()));  // It takes them from the back.
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadInput;
  }
  if (!app.get_subcommands().empty()) return status;
  std::fputs(app.help().c_str(), stderr);
  return kBadInput;
}

}  // namespace
}  // namespace burnish::cli

int main(int argc, char** argv) {
  namespace cli = burnish::cli;
  try {
    return cli::run(argc, argv);
  } catch (const burnish::Error& error) {
    cli::print_message("error: ", error.what());
    if (error.kind() == burnish::Error::Kind::kQuality) return cli::kFound;
    return error.kind() == burnish::Error::Kind::kInput ? cli::kBadInput : cli::kMachineFailed;
  } catch (const std::exception& error) {
    cli::print_message("internal error (a bug in Burnish): ", error.what());
    return cli::kMachineFailed;
  }
}
