#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "burnish/dataset.h"
#include "burnish/evaluate.h"
#include "burnish/export.h"
#include "burnish/runtime.h"
#include "burnish/runtime_support.h"

namespace burnish {

struct CompressOptions {
  std::string model;   ///< A folder or a hub id.
  std::string output;  ///< A folder with no model in it, or an earlier output (see overwrite).
  std::string scheme;  ///< A preset such as "W4A16", in any letter case.
  /// "search", "refine", "distill", "rtn", "gptq" or "awq". Empty: "distill" with `fit`, else
  /// "refine" with a dataset, and otherwise "search".
  std::string method;
  /// For integer groups, the columns that share a scale; -1 for one scale a row. Unset: the largest
  /// of 128, 64 and 32 that divides every quantized layer's width.
  std::optional<int64_t> group_size;
  /// Layers to keep dense besides the head: module names, or "re:" and a regular expression.
  std::vector<std::string> ignore;
  std::string dataset;  ///< See docs/datasets.md. Empty: "self" if the job needs data.
  /// Rows to calibrate on. Unset: 128, or what a smaller dataset can spare.
  std::optional<int64_t> samples;
  std::optional<int64_t> seq_len;  ///< As in EvaluateOptions.
  int64_t eval_samples = 8;        ///< Other rows to measure the written model on; 0 skips that.
  uint64_t seed = 0;
  bool overwrite = false;
  /// Other presets for some layers, each as "SELECTOR=SCHEME". The last that matches wins.
  std::vector<std::string> layer_schemes;
  /// An llm-compressor recipe, as a path or as the text itself, instead of `scheme`, `method`,
  /// `group_size`, `ignore`, `layer_schemes` and `fit`.
  std::string recipe;
  /// Only plans, from headers. It needs no `output`, and reads neither weights nor data.
  bool dry_run = false;
  /// A share such as "0.5", or a pattern such as "2:4". Pruning comes before all else, and spares
  /// what `scheme` does.
  std::string sparsity;
  std::string prune;  ///< "sparsegpt", which is the default, "refine", "wanda" or "magnitude".
  /// "sparse-bitmask", "sparse-24-bitmask" or "marlin-24". Empty: zeros are stored like any value.
  std::string sparse_format;
  std::vector<std::string> sparse_targets;  ///< Selectors. With none, the layers that gain.
  std::vector<std::string> sparse_ignore;
  /// For each of a recipe's training stages, as in TrainOptions. Unset steps follow from its
  /// epochs.
  std::string config;
  std::optional<int64_t> steps;
  std::string teacher;
  /// What an expert is calibrated on: "all" tokens, or only those "routed" to it.
  std::string expert_tokens = "all";
  DatasetOptions reading;
  /// The GPU that is to serve the output, as in CheckOptions. A plan that vLLM would refuse there
  /// is refused before the work.
  std::string gpu;
  /// A size such as "4.5GB" or "4.25bits", to choose each layer's scheme for. `scheme` may then
  /// list the presets to choose from, with commas.
  std::string fit;
  /// A peft LoRA adapter to merge into `model` as it is read: a folder or a hub id. `model` may
  /// also be an adapter's folder, or hold an adapter beside its weights. See docs/adapters.md.
  std::string adapter;
  /// The measured KL above which the result is ruined, and is not published. After training, it is
  /// the rise in held-out loss. Unset: a limit that follows from the scheme; see docs/report.md.
  std::optional<double> max_kl;
  /// "vllm", "transformers" or "none": the runtime that has to load the output. Empty: both where
  /// one layout serves both, and otherwise vLLM. See docs/runtimes.md.
  std::string runtime;
};

/// What one entry of a `targets` or `ignore` list, or one flag, stands for.
struct SelectorMatch {
  std::string place;  ///< The flag, or the file and line.
  std::string selector;
  bool ignores = false;
  std::vector<std::string> modules;
};

/// What is done to one module.
struct ModulePlan {
  std::string name;
  std::string encoding;  ///< In words, as in CompressResult::encodings, or "dense".
  std::string method;    ///< Empty if it is dense.
  /// How far quantizing and pruning moved its weights, as in CompressResult::weight_error.
  std::optional<double> weight_error;
  std::optional<double> pruning_error;
};

struct CompressResult {
  std::string scheme;        ///< Of a recipe: its presets and the names of its groups.
  std::string method;        ///< The steps, such as "smoothquant + gptq".
  int64_t group_size = 0;    ///< -1 if the scheme has no groups.
  int64_t input_bytes = 0;   ///< Of the source's safetensors files.
  int64_t output_bytes = 0;  ///< Of the written safetensors files.
  int64_t dense_bytes = 0;   ///< The tensors in the output that were left as they were.
  int64_t quantized_layers = 0;
  double bits_per_weight = 0;  ///< Over the quantized layers, scales and zero points included.
  double weight_error = 0;     ///< |W - Q| / |W| over the quantized layers, in Frobenius norm.
  int64_t calibration_rows = 0;
  int64_t calibration_tokens = 0;
  /// The written files against the source, on rows that were not calibrated on.
  std::optional<Evaluation> evaluation;
  /// Every warning of the run, each fallback among them.
  std::vector<std::string> warnings;
  /// Each way in which layers are stored, in words, and how many are so.
  std::map<std::string, int64_t> encodings;
  std::vector<SelectorMatch> selectors;
  std::vector<ModulePlan> modules;
  int64_t expected_memory_bytes = 0;  ///< The peak, as estimated before the work.
  int64_t pruned_layers = 0;
  /// The share of zeros in those, as written. A job that only stores gives that of all linear
  /// layers.
  double sparsity = 0;
  std::string sparse_format;  ///< Empty for dense storage.
  int64_t sparse_layers = 0;  ///< That are stored in it.
  int64_t training_steps = 0;
  std::optional<double> training_loss;  ///< Of the last.
  /// For each mixture of experts, the calibration tokens that were routed to each.
  std::map<std::string, std::vector<int64_t>> expert_tokens;
  /// The tensor-parallel sizes, up to 16, at which vLLM can divide the output. Empty if unknown.
  std::vector<int64_t> tensor_parallel_sizes;
  int64_t spilled_bytes = 0;  ///< The hidden states that are expected to wait on disk.
  bool resumed = false;       ///< It went on from an earlier run's work.
  /// What vLLM and transformers make of the output.
  std::vector<RuntimeSupport> runtimes;
};

/// Prunes and quantizes a model piece by piece and writes a compressed-tensors checkpoint, which is
/// read back before it is published. Throws Error, and then leaves `output` as it was but for a
/// hidden folder of finished work, from which the same call goes on.
BURNISH_API CompressResult compress(const CompressOptions& options, const Runtime& runtime = {});

}  // namespace burnish
