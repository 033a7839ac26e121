#include "commands/command_flags.h"

#include "base/text.h"
#include "pipeline/planning/conversion_plan.h"
#include "recipe/flags.h"

namespace burnish {
namespace {

using enum Flag::Trait;

constexpr const char* kModelHelp = "A model's folder, or its Hugging Face hub id";
constexpr const char* kAdapterHelp = "A LoRA adapter to merge into MODEL: a folder or hub id";
constexpr const char* kOutputHelp = "The folder to write";
constexpr const char* kOverwriteHelp = "Replace an earlier output in that folder";
constexpr const char* kDatasetHelp =
    "A file, a folder, a hub id, or self for text that the model generates";
constexpr const char* kLengthHelp =
    "Maximum tokens per sample\n[2048, or the model's context length if shorter; 512 for self]";
constexpr const char* kEvalSamplesHelp =
    "Number of held-out samples to evaluate the output on; 0 skips\nevaluation [8]";
constexpr const char* kMaxKlHelp =
    "Exit 1 and publish no output if the KL divergence exceeds this limit;\n"
    "inf for no limit [depends on the scheme]";
constexpr const char* kImageOptionHelp =
    "A setting of the image processor, as in max_pixels=200704";
constexpr const char* kTeacherHelp = "A teacher model for distillation, usually the dense model";

std::string runtime_help() {
  return "The runtime that must load the output: " + list_of(runtime_names()) +
         "\n"
         "[both if possible, otherwise vllm]";
}

FlagGroup reading_flags(DatasetOptions& options) {
  return {"Reading the dataset",
          {{"--split", &options.split,
            "The split to read, such as 'test[:512]' or 'train[:5%]'\n[train, or the only split]"},
           {"--subset", &options.subset, "The config name, for a hub dataset that has several"},
           {"--text-column", &options.text_column,
            "The column that holds the text or messages [detected by name]"},
           {"--dvc-repository", &options.dvc_repository,
            "The repository of a dataset named dvc://PATH [the current one]", kRepository},
           {"--image-option", &options.image_options, kImageOptionHelp},
           {"--streaming", &options.streaming,
            "Read a hub dataset's first samples without downloading the rest"},
           {"--concatenate", &options.concatenate,
            "Join the text samples, and split them into windows of --seq-len tokens"}}};
}

// The flags of every command that reads one model and writes a folder.
template <typename Options>
FlagGroup model_and_output_flags(Options& options, int output_traits = kRequired) {
  return {"",
          {{"MODEL", &options.model, kModelHelp, kRequired | kUnreported},
           {"--adapter", &options.adapter, kAdapterHelp, kPath},
           {"-o,--output", &options.output, kOutputHelp, output_traits | kUnreported},
           {"--overwrite", &options.overwrite, kOverwriteHelp, kUnreported}}};
}

}  // namespace

FlagGroups flags_of(CompressOptions& options) {
  return {model_and_output_flags(options, /*output_traits=*/0),  // A dry run has no output.
          {"",
           {{"--recipe", &options.recipe, "An llm-compressor recipe, instead of --scheme", kPath},
            {"--scheme", &options.scheme,
             "A preset such as W4A16, FP8_DYNAMIC, NVFP4 or W8A8; with --fit, a list\n"
             "of presets to choose from"},
            {"--fit", &options.fit,
             "Choose each layer's scheme to fit the weights in a size such as 4.5GB,\n"
             "or 4.25bits per weight"},
            {"--layer-scheme", &options.layer_schemes,
             "A different preset for some layers, as in 're:.*down_proj=FP8_DYNAMIC'"},
            {"--method", &options.method,
             "The method: " + list_of(method_names()) +
                 ".\ndistill is refine guided by gradients of the dense model's\n"
                 "predictions. It trains nothing, and takes no teacher\n"
                 "[search; refine with a dataset; distill with --fit]"},
            {"--group-size", &options.group_size,
             "Input channels that share a scale; -1 for one scale per output channel\n"
             "[the largest of 128, 64 and 32 that divides every layer]"},
            {"--ignore", &options.ignore, "Keep a layer dense: its name, or re:PATTERN"},
            {"--keep-quantized", &options.keep_quantized,
             "Keep the source's codes and scales in the layers that this job does\n"
             "not quantize [they are made dense]"},
            {"--mtp", &options.mtp, "Also quantize the multi-token prediction layer"}}},
          {"Sparsity",
           {{"--sparsity", &options.sparsity,
             "Prune before quantizing: a fraction of zeros such as 0.5, or a pattern\nsuch as 2:4"},
            {"--prune", &options.prune,
             "The pruning method: " + list_of(pruner_names()) + " [sparsegpt]"},
            {"--sparse-format", &options.sparse_format,
             "Store as sparse-bitmask, sparse-24-bitmask or marlin-24 [dense]"},
            {"--sparse-targets", &options.sparse_targets,
             "A layer to store in the sparse format: its name, or re:PATTERN\n"
             "[the layers that get smaller]"},
            {"--sparse-ignore", &options.sparse_ignore,
             "A layer to store dense: its name, or re:PATTERN"}}},
          {"",
           {{"--expert-tokens", &options.expert_tokens,
             "Calibrate each expert on all tokens, or on those routed to it [auto]"},
            {"--runtime", &options.runtime, runtime_help()},
            {"--gpu", &options.gpu, "Refuse a plan that vLLM would not run on this GPU"},
            {"--dataset", &options.dataset,
             std::string(kDatasetHelp) + "\n[self, if the job needs data]", kPath}}},
          reading_flags(options.reading),
          {"",
           {{"--samples", &options.samples, "Number of calibration samples [128]"},
            {"--seq-len", &options.seq_len, kLengthHelp},
            {"--eval-samples", &options.eval_samples, kEvalSamplesHelp},
            {"--seed", &options.seed, "Random seed for choosing or generating samples [0]"}}},
          {"For a recipe's training stages",
           {{"--config", &options.config, "A YAML file with the optimizer and batch size", kPath},
            {"--steps", &options.steps,
             "Optimizer steps in each training stage [from the stage's epochs]"},
            {"--teacher", &options.teacher, kTeacherHelp, kPath}}},
          {"",
           {{"--max-kl", &options.max_kl, kMaxKlHelp},
            {"--dry-run", &options.dry_run,
             "Only print the plan, the output size and the expected memory"}}}};
}

FlagGroups flags_of(TrainOptions& options) {
  return {
      model_and_output_flags(options),
      {"", {{"--dataset", &options.dataset, kDatasetHelp, kRequired | kPath}}},
      reading_flags(options.reading),
      {"",
       {{"--samples", &options.samples, "Number of training samples [all that are not held out]"},
        {"--seq-len", &options.seq_len, kLengthHelp},
        {"--eval-samples", &options.eval_samples, kEvalSamplesHelp},
        {"--seed", &options.seed, "Random seed for the order of samples and for random masks [0]"},
        {"--config", &options.config, "A YAML file with a sparsity: block, or the YAML text itself",
         kRequired | kPath},
        {"--steps", &options.steps, "Number of optimizer steps", kRequired},
        {"--teacher", &options.teacher, kTeacherHelp, kPath},
        {"--max-kl", &options.max_kl, kMaxKlHelp}}}};
}

FlagGroups flags_of(ConvertOptions& options) {
  return {
      model_and_output_flags(options),
      {"",
       {{"--to", &options.to, "The format to write: " + list_of(conversion_targets()), kRequired},
        {"--runtime", &options.runtime, runtime_help()}}}};
}

FlagGroups flags_of(CheckOptions& options) {
  return {{"",
           {{"MODEL", &options.model, kModelHelp, kRequired | kUnreported},
            {"--gpu", &options.gpu,
             "Check that vLLM loads the model on this GPU: H100, 'RTX 4090', 8.9"},
            {"--tp", &options.tensor_parallel,
             "Check that vLLM loads the model with this tensor-parallel size [1]"},
            {"-o,--output", &options.output, "The folder for the repaired copy", kUnreported},
            {"--overwrite", &options.overwrite, kOverwriteHelp, kUnreported}}}};
}

FlagGroups flags_of(DiffOptions& options) {
  return {
      {"",
       {{"FIRST", &options.first, kModelHelp, kRequired},
        {"SECOND", &options.second, "The model to compare with: a folder or a hub id", kRequired},
        {"--decoded", &options.decoded,
         "Compare the dequantized weights instead of the stored bits"}}}};
}

FlagGroups flags_of(EvaluateOptions& options) {
  return {
      {"",
       {{"MODEL", &options.model, kModelHelp, kRequired},
        {"--adapter", &options.adapter, kAdapterHelp},
        {"--dataset", &options.dataset, kDatasetHelp, kRequired},
        {"--reference", &options.reference,
         "Also report KL divergence and top-1 agreement with this model"},
        {"--samples", &options.samples,
         "Number of samples, taken from the start\n[8, or more short ones up to 16,384 tokens]"},
        {"--seq-len", &options.seq_len, kLengthHelp},
        {"--seed", &options.seed, "Random seed for --dataset self [0]"}}},
      reading_flags(options.reading)};
}

FlagGroups flags_of(GenerateOptions& options) {
  return {
      {"",
       {{"MODEL", &options.model, kModelHelp, kRequired},
        {"--adapter", &options.adapter, kAdapterHelp},
        {"--prompt", &options.prompts, "A prompt; repeat the flag to answer several in one batch",
         kRequired},
        {"--image", &options.images,
         "An image file to put before each prompt; repeat the flag for more"},
        {"--image-option", &options.image_options, kImageOptionHelp},
        {"--max-tokens", &options.max_tokens, "Maximum new tokens per prompt [256]"},
        {"--temperature", &options.temperature, "Sampling temperature; 0 for greedy decoding [0]"},
        {"--seed", &options.seed, "Random seed for sampling [0]"},
        {"--raw", &options.raw, "Continue the prompt as it is, with no chat template"}}}};
}

FlagGroups flags_of(TokenizeOptions& options) {
  return {{"",
           {{"MODEL", &options.model, kModelHelp, kRequired},
            {"-o,--output", &options.output, "The .safetensors file to write", kRequired},
            {"--dataset", &options.dataset, "A file, a folder or a hub id", kRequired},
            {"--samples", &options.samples, "Number of samples to draw [all]"},
            {"--seed", &options.seed, "Random seed for drawing the samples [0]"},
            {"--overwrite", &options.overwrite, "Replace an earlier token set of that name"}}},
          reading_flags(options.reading)};
}

}  // namespace burnish
