// The command line: parses the flags, runs one command and returns its exit status.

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
    "Maximum tokens per sample\n"
    "[2048, or the model's context length if shorter; 512 for self]";
constexpr const char* kDatasetHelp =
    "A file, a folder, a hub id, or self for text that the model generates";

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
          "Maximum main memory to use, such as 8GB [all free memory]")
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

void add_ranks(CLI::App& command, CommonFlags& flags, const std::string& help) {
  command.add_option("--tp", flags.runtime.ranks, help + "\n[1, or mpirun's process count]")
      ->check([](const std::string& text) {
        const std::string launched = std::to_string(find_launch().count);
        return launched == "1" || text == launched ? ""
                                                   : "the launcher started " + launched + " ranks";
      })
      ->group("General");
}

// Runs a command that is not parallel on rank 0 only, because an MPI launcher's other processes
// would interfere with it.
void run_on_first_rank(CLI::App& command, const std::function<void()>& run) {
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

void add_dataset_options(CLI::App& command, DatasetOptions& options) {
  const std::string group = "Reading the dataset";
  command
      .add_option("--split", options.split,
                  "The split to read, such as 'test[:512]' or 'train[:5%]'\n"
                  "[train, or the only split]")
      ->group(group);
  command
      .add_option("--subset", options.subset, "The config name, for a hub dataset that has several")
      ->group(group);
  command
      .add_option("--text-column", options.text_column,
                  "The column that holds the text or messages [detected by name]")
      ->group(group);
  command
      .add_flag("--streaming", options.streaming,
                "Read a hub dataset's first samples without downloading the rest")
      ->group(group);
  command
      .add_flag("--concatenate", options.concatenate,
                "Join the text samples, and split them into windows of --seq-len tokens")
      ->group(group);
  command
      .add_option("--dvc-repository", options.dvc_repository,
                  "The repository of a dataset named dvc://PATH [the current one]")
      ->group(group);
  add_image_options(command, options.image_options)->group(group);
}

void add_max_kl(CLI::App& command, std::optional<double>& max_kl) {
  command.add_option("--max-kl", max_kl,
                     "Exit 1 and publish no output if the KL divergence exceeds this limit;\n"
                     "inf for no limit [depends on the scheme]");
}

constexpr const char* kTeacherHelp = "A teacher model for distillation, usually the dense model";

void add_sparsity(CLI::App& command, CompressOptions& options) {
  const std::string group = "Sparsity";
  command
      .add_option("--sparsity", options.sparsity,
                  "Prune before quantizing: a fraction of zeros such as 0.5, or a pattern\n"
                  "such as 2:4")
      ->group(group);
  command
      .add_option("--prune", options.prune,
                  "The pruning method: " + list_of(pruner_names()) + " [sparsegpt]")
      ->group(group);
  command
      .add_option("--sparse-format", options.sparse_format,
                  "Store as sparse-bitmask, sparse-24-bitmask or marlin-24 [dense]")
      ->group(group);
  command
      .add_option("--sparse-targets", options.sparse_targets,
                  "A layer to store in the sparse format: its name, or re:PATTERN\n"
                  "[the layers that get smaller]")
      ->allow_extra_args(false)
      ->group(group);
  command
      .add_option("--sparse-ignore", options.sparse_ignore,
                  "A layer to store dense: its name, or re:PATTERN")
      ->allow_extra_args(false)
      ->group(group);
  const std::string stages = "For a recipe's training stages";
  command
      .add_option("--steps", options.steps,
                  "Optimizer steps in each training stage [from the stage's epochs]")
      ->group(stages);
  command.add_option("--config", options.config, "A YAML file with the optimizer and batch size")
      ->group(stages);
  command.add_option("--teacher", options.teacher, kTeacherHelp)->group(stages);
}

void add_runtime(CLI::App& command, std::string& runtime) {
  command.add_option("--runtime", runtime,
                     "The runtime that must load the output: " + list_of(runtime_names()) +
                         "\n"
                         "[both if possible, otherwise vllm]");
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
                      "A preset such as W4A16, FP8_DYNAMIC, NVFP4 or W8A8; with --fit, a list\n"
                      "of presets to choose from");
  command
      ->add_option("--fit", options.fit,
                   "Choose each layer's scheme to fit the weights in a size such as 4.5GB,\n"
                   "or 4.25bits per weight")
      ->type_name("SIZE");
  command
      ->add_option("--layer-scheme", options.layer_schemes,
                   "A different preset for some layers, as in 're:.*down_proj=FP8_DYNAMIC'")
      ->allow_extra_args(false);
  command->add_option("--method", options.method,
                      "The method: " + list_of(method_names()) +
                          ".\ndistill is refine guided by gradients of the dense model's\n"
                          "predictions. It trains nothing, and takes no teacher\n"
                          "[search; refine with a dataset; distill with --fit]");
  command->add_option("--group-size", options.group_size,
                      "Input channels that share a scale; -1 for one scale per output channel\n"
                      "[the largest of 128, 64 and 32 that divides every layer]");
  command->add_option("--ignore", options.ignore, "Keep a layer dense: its name, or re:PATTERN")
      ->allow_extra_args(false);
  command->add_option("--dataset", options.dataset,
                      std::string(kDatasetHelp) + "\n[self, if the job needs data]");
  command->add_option("--samples", options.samples, "Number of calibration samples [128]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--eval-samples", options.eval_samples,
                      "Number of held-out samples to evaluate the output on; 0 skips\n"
                      "evaluation [8]");
  command->add_option("--seed", options.seed, "Random seed for choosing or generating samples [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  command->add_flag("--dry-run", options.dry_run,
                    "Only print the plan, the output size and the expected memory");
  command->add_option("--expert-tokens", options.expert_tokens,
                      "Calibrate each expert on all tokens, or on those routed to it [all]");
  add_runtime(*command, options.runtime);
  command->add_option("--gpu", options.gpu, "Refuse a plan that vLLM would not run on this GPU");
  add_dataset_options(*command, options.reading);
  add_max_kl(*command, options.max_kl);
  add_sparsity(*command, options);
  add_ranks(*command, flags,
            "Number of data-parallel ranks, which split the calibration samples or,\n"
            "without data, the tensors. It is not vLLM's tensor-parallel size");
  command->callback([&] { run_compress(options, flags); });
}

void add_convert(CLI::App& app, ConvertOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "convert", "Dequantize a model, or convert it losslessly to another format",
                  "awq-model -o out --to compressed-tensors", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->add_option("--to", options.to, "The format to write: " + list_of(conversion_targets()))
      ->required();
  add_runtime(*command, options.runtime);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  command->callback([&] { run_convert(options, flags); });
}

void add_check(CLI::App& app, CheckOptions& options, CommonFlags& flags, ExitStatus& status) {
  CLI::App* command =
      add_command(app, "check", "Check any tool's checkpoint for faults; exit 1 if it has any",
                  "out --gpu H100", flags);
  const auto non_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  command->add_option("MODEL", options.model, kModelHelp)->required();
  command
      ->add_option("--gpu", options.gpu,
                   "Check that vLLM loads the model on this GPU: H100, 'RTX 4090', 8.9")
      ->check(non_empty);
  command->add_option("--tp", options.tensor_parallel,
                      "Check that vLLM loads the model with this tensor-parallel size [1]");
  CLI::Option* fix =
      command->add_flag("--fix")->description("Write a repaired copy, and check the copy too");
  CLI::Option* output =
      command->add_option("-o,--output", options.output, "The folder for the repaired copy")
          ->check(non_empty);
  fix->needs(output->needs(fix));
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder")
      ->needs(fix);
  run_on_first_rank(*command, [&] {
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
  command->add_option("SECOND", options.second, "The model to compare with: a folder or a hub id")
      ->required();
  command->add_flag("--decoded", options.decoded,
                    "Compare the dequantized weights instead of the stored bits");
  run_on_first_rank(*command, [&] { status = run_diff(options, flags) ? kDone : kFound; });
}

void add_eval(CLI::App& app, EvaluateOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "eval", "Measure perplexity, and KL divergence from a reference model",
                  "out --reference HuggingFaceTB/SmolLM2-135M-Instruct --dataset wiki.txt", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("--dataset", options.dataset, kDatasetHelp)->required();
  command->add_option("--reference", options.reference,
                      "Also report KL divergence and top-1 agreement with this model");
  command->add_option("--samples", options.samples,
                      "Number of samples, taken from the start\n"
                      "[8, or more short ones up to 16,384 tokens]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--seed", options.seed, "Random seed for --dataset self [0]")
      ->check(CLI::NonNegativeNumber);
  add_dataset_options(*command, options.reading);
  add_ranks(*command, flags, "Number of tensor-parallel ranks that the model is split across");
  command->callback([&] { run_eval(options, flags); });
}

void add_generate(CLI::App& app, GenerateOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "generate", "Answer prompts with a dense or compressed model",
                  "out --prompt \"Why is the sky blue?\"", flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command
      ->add_option("--prompt", options.prompts,
                   "A prompt; repeat the flag to answer several in one batch")
      ->required()
      ->allow_extra_args(false);
  command
      ->add_option("--image", options.images,
                   "An image file to put before each prompt; repeat the flag for more")
      ->allow_extra_args(false);
  add_image_options(*command, options.image_options);
  command->add_option("--max-tokens", options.max_tokens, "Maximum new tokens per prompt [256]");
  command->add_option("--temperature", options.temperature,
                      "Sampling temperature; 0 for greedy decoding [0]");
  command->add_option("--seed", options.seed, "Random seed for sampling [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--raw", options.raw, "Continue the prompt as it is, with no chat template");
  add_ranks(*command, flags, "Number of tensor-parallel ranks that the model is split across");
  command->callback([&] { run_generate(options, flags); });
}

void add_tokenize(CLI::App& app, TokenizeOptions& options, CommonFlags& flags) {
  CLI::App* command = add_command(
      app, "tokenize", "Tokenize a dataset into a token set, a file that --dataset accepts",
      "HuggingFaceTB/SmolLM2-135M-Instruct --dataset ultrachat --samples 512 -o chat.safetensors",
      flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  command->add_option("-o,--output", options.output, "The .safetensors file to write")->required();
  command->add_option("--dataset", options.dataset, "A file, a folder or a hub id")->required();
  command->add_option("--samples", options.samples, "Number of samples to draw [all]");
  command->add_option("--seed", options.seed, "Random seed for drawing the samples [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier token set of that name");
  add_dataset_options(*command, options.reading);
  run_on_first_rank(*command, [&] { run_tokenize(options, flags); });
}

void add_train(CLI::App& app, TrainOptions& options, CommonFlags& flags) {
  CLI::App* command =
      add_command(app, "train", "Train a model with sparsity masks; rerun the command to resume",
                  "pruned -o out --dataset chat.jsonl --steps 200 --config 'sparsity: "
                  "{init_method: from_zeros}'",
                  flags);
  command->add_option("MODEL", options.model, kModelHelp)->required();
  add_adapter(*command, options.adapter);
  command->add_option("-o,--output", options.output, "The folder to write")->required();
  command->add_option("--dataset", options.dataset, kDatasetHelp)->required();
  command
      ->add_option("--config", options.config,
                   "A YAML file with a sparsity: block, or the YAML text itself")
      ->required();
  command->add_option("--steps", options.steps, "Number of optimizer steps")->required();
  command->add_option("--teacher", options.teacher, kTeacherHelp);
  command->add_option("--samples", options.samples,
                      "Number of training samples [all that are not held out]");
  command->add_option("--seq-len", options.seq_len, kLengthHelp);
  command->add_option("--eval-samples", options.eval_samples,
                      "Number of held-out samples to evaluate the output on; 0 skips\n"
                      "evaluation [8]");
  command
      ->add_option("--seed", options.seed,
                   "Random seed for the order of samples and for random masks [0]")
      ->check(CLI::NonNegativeNumber);
  command->add_flag("--overwrite", options.overwrite, "Replace an earlier output in that folder");
  add_dataset_options(*command, options.reading);
  add_max_kl(*command, options.max_kl);
  add_ranks(*command, flags, "Number of data-parallel ranks that each batch is split across");
  command->callback([&] { run_train(options, flags); });
}

void add_completion(CLI::App& app, std::string& shell) {
  CLI::App* command = app.add_subcommand("completion", "Print a shell script for tab completion");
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
  // Only rank 0 prints. The other ranks report their failures to it.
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
    app.parse(std::vector(words.rbegin(), words.rend()));  // CLI11 takes them in reverse.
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
