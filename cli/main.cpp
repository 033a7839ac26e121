// The command line: parses the flags, runs one command and returns its exit status.

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "burnish/version.h"
#include "commands.h"
#include "completion.h"
#include "execution/transport.h"

namespace burnish::cli {
namespace {

template <typename T>
CLI::Option* add_option(CLI::App& command, const Flag& flag, T* value) {
  CLI::Option* option = command.add_option(flag.name, *value, flag.help);
  if (std::is_same_v<T, uint64_t>) option->check(CLI::NonNegativeNumber);
  return option->allow_extra_args(false);  // A list takes one value each time its flag is given.
}

CLI::Option* add_option(CLI::App& command, const Flag& flag, bool* value) {
  return command.add_flag(flag.name, *value, flag.help);
}

void add_flags(CLI::App& command, const FlagGroups& groups) {
  for (const auto& [title, flags] : groups) {
    for (const Flag& flag : flags) {
      CLI::Option* option =
          std::visit([&](auto* value) { return add_option(command, flag, value); }, flag.value);
      option->required((flag.traits & Flag::kRequired) != 0);
      if (!title.empty()) option->group(title);
    }
  }
}

// Flags that are added to the command later also appear under "General".
void add_general_flags(CLI::App& command, Terminal& terminal) {
  Runtime& settings = terminal.settings;
  command.option_defaults()->group("General");
  command.add_option("--threads", settings.threads, "Threads to use [all cores]");
  command.add_option("--device", settings.device, "Where to compute: cpu or cuda [cpu]");
  const auto set_memory = [&settings](const std::string& size) {
    settings.memory = parse_byte_size(size, "--memory");
  };
  command
      .add_option_function<std::string>("--memory", set_memory,
                                        "Maximum main memory to use, such as 8GB [all free memory]")
      ->type_name("SIZE");
  command.add_flag("--json", terminal.json, "Print the result as one JSON object");
  command.add_flag("-q,--quiet", terminal.quiet, "Show only warnings and the result");
  command.add_flag("-v,--verbose", terminal.verbose, "Show more detail")->excludes("--quiet");
}

// The type of the options selects the command's flags, and the function that runs it.
template <typename Options>
CLI::App& add_command(CLI::App& app, Terminal& terminal, const std::string& name,
                      const std::string& description, const std::string& example) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.footer("Example:\n  burnish " + name + " " + example);
  const auto options = std::make_shared<Options>();
  add_flags(command, flags_of(*options));
  add_general_flags(command, terminal);
  command.callback([&terminal, options] { run_command(terminal, *options); });
  return command;
}

void add_ranks(CLI::App& command, Terminal& terminal, const std::string& help) {
  command.add_option("--tp", terminal.settings.ranks, help + "\n[1, or mpirun's process count]")
      ->check([](const std::string& text) {
        const std::string launched = std::to_string(find_launch().count);
        return launched == "1" || text == launched ? ""
                                                   : "the launcher started " + launched + " ranks";
      });
}

// `--fix` is not among the options, since an output folder is enough to ask for a repair.
void add_fix(CLI::App& check) {
  const auto non_empty = [](const std::string& text) { return text.empty() ? "it is empty" : ""; };
  check.get_option("--gpu")->check(non_empty);
  CLI::Option* output = check.get_option("--output")->check(non_empty);
  CLI::Option* fix =
      check.add_flag("--fix")->description("Write a repaired copy, and check the copy too");
  fix->group(output->get_group())->needs(output->needs(fix));
  check.get_option("--overwrite")->needs(fix);
}

void add_commands(CLI::App& app, Terminal& terminal) {
  CLI::App& compress = add_command<CompressOptions>(
      app, terminal, "compress",
      "Prune or quantize a model and write a compressed-tensors checkpoint",
      "HuggingFaceTB/SmolLM2-135M-Instruct -o out --scheme W4A16 --dataset chat.jsonl");
  CLI::App& eval = add_command<EvaluateOptions>(
      app, terminal, "eval", "Measure perplexity, and KL divergence from a reference model",
      "out --reference HuggingFaceTB/SmolLM2-135M-Instruct --dataset wiki.txt");
  CLI::App& generate = add_command<GenerateOptions>(
      app, terminal, "generate", "Answer prompts with a dense or compressed model",
      "out --prompt \"Why is the sky blue?\"");
  CLI::App& train = add_command<TrainOptions>(
      app, terminal, "train", "Train a model with sparsity masks; rerun the command to resume",
      "pruned -o out --dataset chat.jsonl --steps 200 --config 'sparsity: "
      "{init_method: from_zeros}'");
  add_command<ConvertOptions>(app, terminal, "convert",
                              "Dequantize a model, or convert it losslessly to another format",
                              "awq-model -o out --to compressed-tensors");
  CLI::App& check = add_command<CheckOptions>(
      app, terminal, "check", "Check any tool's checkpoint for faults; exit 1 if it has any",
      "out --gpu H100");
  CLI::App& diff = add_command<DiffOptions>(
      app, terminal, "diff", "List what differs between two checkpoints; exit 1 if anything does",
      "HuggingFaceTB/SmolLM2-135M-Instruct out --decoded");
  CLI::App& tokenize = add_command<TokenizeOptions>(
      app, terminal, "tokenize",
      "Tokenize a dataset into a token set, a file that --dataset accepts",
      "HuggingFaceTB/SmolLM2-135M-Instruct --dataset ultrachat --samples 512 -o chat.safetensors");

  compress.get_option("--fit")->type_name("SIZE");
  add_fix(check);
  add_ranks(compress, terminal,
            "Number of data-parallel ranks, which split the calibration samples or,\n"
            "without data, the tensors. It is not vLLM's tensor-parallel size");
  add_ranks(train, terminal, "Number of data-parallel ranks that each batch is split across");
  for (CLI::App* command : {&eval, &generate})
    add_ranks(*command, terminal, "Number of tensor-parallel ranks that the model is split across");
  // Only rank 0 runs a command that is not parallel, because an MPI launcher's other processes
  // would interfere with it.
  for (CLI::App* command : {&check, &diff, &tokenize}) {
    if (find_launch().own > 0) command->preparse_callback([](size_t) { throw CLI::Success(); });
  }
}

void require_command(const CLI::App& app, const std::string& word) {
  const std::vector<std::string> names = command_names(app);
  if (std::ranges::count(names, word) == 0)
    throw InputError("Unknown command \"{}\". The commands are {}.", word, list_of(names));
}

int run(int argc, char** argv) {
  CLI::App app("Burnish compresses language models for vLLM and transformers.", "burnish");
  app.set_version_flag("--version", "burnish " + std::string(version()));
  app.require_subcommand(0, 1);
  Terminal terminal;
  const Launch launch = find_launch();
  terminal.settings.ranks = launch.count;
  // Only rank 0 prints. The other ranks report their failures to it.
  for (std::FILE* stream : {stdout, stderr}) {
    if (launch.own > 0) static_cast<void>(std::freopen("/dev/null", "w", stream) != nullptr);
  }
  add_commands(app, terminal);
  add_completion(app);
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
  if (!app.get_subcommands().empty()) return terminal.status;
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
