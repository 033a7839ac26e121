#pragma once

#include "algorithms/solvers/sweep_steps.h"
#include "algorithms/stats/error_correlation.h"
#include "pipeline/calibration/activations.h"

namespace burnish {

/// What is to be learned from one stage's input, and done with that.
class StageTask {
 public:
  virtual ~StageTask() = default;

  /// Whether it has any use for the input.
  [[nodiscard]] virtual bool observes() const { return true; }
  [[nodiscard]] virtual bool needs_hessian() const = 0;
  /// What the input passes through before that is taken.
  [[nodiscard]] virtual std::optional<Transform> transform() const { return std::nullopt; }
  /// Whether it wants a drift with its Hessian, which takes `SequentialCalibrator::aim`.
  [[nodiscard]] virtual bool uses_reference() const { return false; }
  /// Of `solve`.
  [[nodiscard]] virtual double cost() const = 0;

  /// `input` has been turned. An expert's may be only some of the batch's tokens.
  virtual void observe(const Batch& batch, const Tensor& input) = 0;
  /// Adds what the other ranks have observed.
  virtual void merge() = 0;
  /// On one rank. Some of the work may wait in the queue, unless that is null.
  virtual void solve(const CalibrationStats& statistics, SweepQueue* queue) = 0;
  /// On every rank, once the tasks that run with it are solved. This may change the block.
  virtual void share(int owner) = 0;
};
using StageTasks = std::map<size_t, StageTask*>;

/// Takes rows through a model of which one block is in memory at a time. Each rank has some of the
/// rows.
class SequentialCalibrator {
 public:
  /// For one sequence, as in model/cost.h.
  using PassCost = double (*)(const BlockSpec& block, int64_t length);

  /// One that `aims` serves a method of Burnish's own, and so may take the fastest arithmetic.
  SequentialCalibrator(Job& job, const Model& model, bool uses_reference = false);

  /// What the rows run on, and their statistics are summed by.
  [[nodiscard]] Backend& backend() const { return backend_; }

  /// For a walk that aims: takes float32 for this block if, on the first tokens of `stream`, the
  /// fastest arithmetic errs more than weights of so many `bits` do.
  void choose_arithmetic(Block& block, const Activations& stream, int bits);

  /// The way that some rows take.
  struct Route {
    std::string_view activity;
    /// Each starts as the first block's input, and ends as what the visits have made of that.
    std::vector<Activations*> streams;
    /// Whether the tower's blocks are visited first. Such a visit must propagate all the streams.
    bool walks_tower = false;
    bool walks_text = true;
    bool reaches_head = false;          // Otherwise the streams are of no use after the last visit.
    std::vector<Transform> transforms;  // Of the embeddings.
  };
  /// A source that is quantized itself is visited as the dense model that it decodes to. Blocks
  /// that an earlier run finished are left out, so all that is learned belongs in the job's state.
  void traverse(std::span<const Sample> rows, const Route& route,
                const std::function<void(Block& block)>& visit);
  /// Of the block that is being visited.
  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] const BlockSpec& spec() const { return model_.spec().block(index_); }

  /// Runs a stream through that block, and if it `propagates` replaces it with the output.
  /// Otherwise there must be an observer. `cost` may be null.
  void pass(const Block& block, Activations& stream, bool propagates, PassCost cost,
            const Block::Observer* observer = nullptr, const Block::Leg* leg = nullptr);
  /// The batch that it is running.
  [[nodiscard]] const Batch& batch() const { return *batch_; }

  /// Does the tasks, whose solves are dealt to the ranks by cost. That takes one pass, unless
  /// experts' Hessians have to take turns in memory. Tasks that need one must not propagate.
  void run(const Block& block, Activations& stream, bool propagates, PassCost cost,
           const StageTasks& tasks);
  /// The same a few stages at a time, so that each sees what the earlier ones have become. `ideal`
  /// is the stream of the dense model, and both are propagated.
  void run_with_reference(const Block& block, Activations& stream, Activations& ideal,
                          const StageTasks& tasks);
  /// The same for a task on the head's input.
  void run_on_head(const FinalLayers& neck, const Activations& stream, StageTask& task);

  /// Adds the tokens of each of the block's experts, over the ranks, to the job's record.
  void report_experts(const std::vector<int64_t>& own_counts) const;

 private:
  class ReferencePass;

  [[nodiscard]] std::future<Block> read_ahead(int64_t index) const;
  /// Adds to `counts`, which stay empty until some tokens are routed.
  static std::function<void(const Routing&)> expert_counter(std::vector<int64_t>& counts);

  Job& job_;
  std::reference_wrapper<Backend> backend_;
  bool needs_float_ = false;  // In the block that is being visited.
  const Model& model_;
  int64_t index_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace burnish
