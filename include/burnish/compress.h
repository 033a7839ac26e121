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
  /// "search", "refine", "distill", "rtn", "gptq" or "awq"; see docs/methods.md. The default is
  /// "distill" with `fit`, "refine" with a dataset, and otherwise "search".
  std::string method;
  /// The number of input channels that share a scale in an integer scheme; -1 for one scale per
  /// output channel. The default is the largest of 128, 64 and 32 that divides every quantized
  /// layer's input width.
  std::optional<int64_t> group_size;
  /// Layers to keep dense besides the head: module names, or "re:" and a regular expression.
  std::vector<std::string> ignore;
  std::string dataset;  ///< See docs/datasets.md. The default is "self" if the job needs data.
  /// The number of calibration samples. The default is 128, or as many as a smaller dataset can
  /// spare.
  std::optional<int64_t> samples;
  std::optional<int64_t> seq_len;  ///< As in EvaluateOptions.
  int64_t eval_samples = 8;  ///< Held-out samples to evaluate the output on; 0 skips evaluation.
  uint64_t seed = 0;
  bool overwrite = false;
  /// Different presets for some layers, each as "SELECTOR=SCHEME". The last match wins.
  std::vector<std::string> layer_schemes;
  /// An llm-compressor recipe, as a path or as the text itself, instead of `scheme`, `method`,
  /// `group_size`, `ignore`, `layer_schemes` and `fit`.
  std::string recipe;
  /// Only plans the job, from the checkpoint's headers. A dry run needs no `output`, and reads
  /// neither weights nor data.
  bool dry_run = false;
  /// A fraction of zeros such as "0.5", or a pattern such as "2:4". Pruning runs first, and skips
  /// the layers that `scheme` keeps dense.
  std::string sparsity;
  std::string prune;  ///< "sparsegpt", which is the default, "refine", "wanda" or "magnitude".
  /// "sparse-bitmask", "sparse-24-bitmask" or "marlin-24". Empty: zeros are stored like any value.
  std::string sparse_format;
  /// Selectors of the layers to store in `sparse_format`. The default is the layers that get
  /// smaller.
  std::vector<std::string> sparse_targets;
  std::vector<std::string> sparse_ignore;
  /// These three apply to each of a recipe's training stages, as in TrainOptions. If `steps` is
  /// unset, it follows from the stage's epochs.
  std::string config;
  std::optional<int64_t> steps;
  std::string teacher;
  /// What an expert is calibrated on: "all" tokens, or only those "routed" to it. With "auto", the
  /// method and the amount of data decide.
  std::string expert_tokens = "auto";
  DatasetOptions reading;
  /// The GPU that will serve the output, as in CheckOptions. If vLLM would refuse the planned
  /// output on this GPU, the job fails before any heavy work.
  std::string gpu;
  /// A target size such as "4.5GB", or "4.25bits" per weight. Each layer's scheme is chosen to fit
  /// it. `scheme` may then list the presets to choose from, separated by commas.
  std::string fit;
  /// A peft LoRA adapter to merge into `model` as it is read: a folder or a hub id. `model` may
  /// also be an adapter's folder, or hold an adapter beside its weights. See docs/adapters.md.
  std::string adapter;
  /// If the measured KL divergence exceeds this limit, the output counts as ruined and is not
  /// published. After training, the limit applies to the rise in held-out loss. The default depends
  /// on the scheme; see docs/report.md.
  std::optional<double> max_kl;
  /// The runtime that must load the output: "vllm", "transformers" or "none". The default is both
  /// if one layout serves both, and otherwise vLLM. See docs/runtimes.md.
  std::string runtime;
  /// Also quantizes and calibrates the model's multi-token prediction (MTP) layer.
  bool mtp = false;
  /// If the source is quantized, the layers that this job does not quantize keep their codes and
  /// scales. By default they are dequantized.
  bool keep_quantized = false;
};

/// The modules that one flag, or one entry of a `targets` or `ignore` list, matches.
struct SelectorMatch {
  std::string place;  ///< The flag, or the file and line.
  std::string selector;
  bool ignores = false;
  std::vector<std::string> modules;
};

/// How one module is compressed.
struct ModulePlan {
  std::string name;
  std::string encoding;  ///< In words, as in CompressResult::encodings, or "dense".
  std::string method;    ///< Empty for a dense module.
  /// The relative errors that quantization and pruning caused in the module's weights, defined like
  /// CompressResult::weight_error.
  std::optional<double> weight_error;
  std::optional<double> pruning_error;
};

/// For a model without a language model head, how close the output's results are to the source's.
struct OutputSimilarity {
  int64_t rows = 0;  ///< The number of held-out samples.
  /// The mean cosine between the two models' embeddings of a sample.
  double embedding_cosine = 0;
  /// |s - s_ref| / |s_ref| over the scores of a classifier or a reward model.
  std::optional<double> score_error;
  /// The fraction of predictions with the same top label, if there are several labels.
  std::optional<double> label_agreement;
};

struct CompressResult {
  std::string scheme;  ///< The preset or, for a recipe, its presets and the names of its groups.
  std::string method;  ///< The steps, such as "smoothquant + gptq".
  int64_t group_size = 0;    ///< -1 if the scheme has no groups.
  int64_t input_bytes = 0;   ///< The size of the source's safetensors files.
  int64_t output_bytes = 0;  ///< The size of the written safetensors files.
  int64_t dense_bytes = 0;   ///< The size of the output's tensors that were left unchanged.
  int64_t quantized_layers = 0;
  double bits_per_weight = 0;  ///< Over the quantized layers, scales and zero points included.
  double weight_error = 0;     ///< |W - Q| / |W| over the quantized layers, in Frobenius norm.
  int64_t calibration_rows = 0;
  int64_t calibration_tokens = 0;
  /// The output compared with the source, on held-out samples.
  std::optional<Evaluation> evaluation;
  /// Every warning of the run, including every fallback.
  std::vector<std::string> warnings;
  /// A description of each way in which layers are stored, and the number of such layers.
  std::map<std::string, int64_t> encodings;
  std::vector<SelectorMatch> selectors;
  std::vector<ModulePlan> modules;
  int64_t expected_memory_bytes = 0;  ///< The peak memory, as estimated before the work.
  int64_t pruned_layers = 0;
  /// The fraction of zeros in the pruned layers, as written. For a job that changes the storage
  /// format without pruning, it is the fraction over all linear layers.
  double sparsity = 0;
  std::string sparse_format;  ///< Empty for dense storage.
  int64_t sparse_layers = 0;  ///< The number of layers stored in `sparse_format`.
  int64_t training_steps = 0;
  std::optional<double> training_loss;  ///< The loss of the last step.
  /// For each MoE layer, the number of calibration tokens routed to each expert.
  std::map<std::string, std::vector<int64_t>> expert_tokens;
  /// The tensor-parallel sizes, up to 16, at which vLLM can load the output. Empty if unknown.
  std::vector<int64_t> tensor_parallel_sizes;
  int64_t spilled_bytes = 0;  ///< The expected size of the hidden states offloaded to disk.
  bool resumed = false;       ///< Whether the job resumed an interrupted run.
  /// Whether vLLM and transformers load the output.
  std::vector<RuntimeSupport> runtimes;
  /// Takes the place of `evaluation` for a model without a language model head.
  std::optional<OutputSimilarity> similarity;
};

/// Prunes and quantizes a model piece by piece, and writes a compressed-tensors checkpoint, which
/// is read back and checked before it is published. Throws Error on failure. `output` is then
/// unchanged, except for a hidden folder of finished work from which the same call resumes.
BURNISH_API CompressResult compress(const CompressOptions& options, const Runtime& runtime = {});

}  // namespace burnish
