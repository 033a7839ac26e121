#include "pipeline/output/plan_writer.h"

#include "base/error.h"
#include "base/hash.h"
#include "check/soundness.h"
#include "data/fingerprint.h"
#include "execution/slab_passes.h"
#include "pipeline/quantization/streaming_quantizer.h"
#include "pipeline/resume/chunks.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

// A float tensor that is not a weight may hold an infinity on purpose, but never a NaN.
Tensor fetch_buffer(Backend& backend, const Checkpoint& checkpoint, const TensorInfo& tensor,
                    int64_t begin, int64_t end) {
  Tensor part =
      checkpoint.fetch_raw(backend, tensor.name, begin * size_of(tensor.dtype), {end - begin});
  if (!is_float_type(tensor.dtype)) return part;
  for (int64_t i = backend.find_non_finite(part).value_or(end - begin); i < end - begin; ++i) {
    if (std::isnan(load_float(tensor.dtype, part.row(0), i)))
      checkpoint.reject_value(tensor.name, begin + i);
  }
  return part;
}

// Calls `visit` with each part of a tensor, and the part's offset in bytes.
SlabPass<Done> pass_over(Context& context, const Checkpoint& checkpoint, const TensorInfo& tensor,
                         std::function<void(int64_t offset, const Tensor& part)> visit) {
  return {element_count(tensor.shape), 1, 1,
          [&context, &checkpoint, &tensor, visit = std::move(visit)](int64_t begin, int64_t end) {
            const int64_t offset = begin * size_of(tensor.dtype);
            visit(offset, must_be_finite(tensor)
                              ? checkpoint.fetch(context.host, tensor.name, offset, {end - begin})
                              : fetch_buffer(context.host, checkpoint, tensor, begin, end));
            return Done{};
          }};
}

SlabPass<Done> rows_pass(Context& context, const Checkpoint& checkpoint, const Plan::Copied& copy,
                         const TensorSink& sink) {
  const TensorInfo& tensor = copy.source;
  const int64_t size = element_count(tensor.shape) / tensor.shape[0];
  return {std::ssize(copy.rows), size, 1, [&, size](int64_t begin, int64_t end) {
            const int64_t bytes = size * size_of(tensor.dtype);
            for (int64_t i = begin; i < end; ++i)
              sink(copy.name, i * bytes,
                   checkpoint.fetch_raw(context.host, tensor.name, copy.rows[i] * bytes, {size}));
            return Done{};
          }};
}

// Fills one expert's part of a stack from the named source tensors.
SlabPass<Done> restacking_pass(Context& context, const Source& source, const Plan& plan,
                               const std::vector<std::string>& names, const TensorSink& sink) {
  const int64_t size =
      element_count(plan.experts.moves->tensors.at(names[0]).shape) * std::ssize(names);
  return {1, size, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
            const TensorSink stack = restacking(context.host, plan.experts.stacked, sink);
            for (const std::string& name : names) {
              const Slice& slice = plan.experts.moves->tensors.at(name).source;
              stack(name, 0, slice.read(context.host, *source.weights, 0, slice.rows()));
            }
            return Done{};
          }};
}

Tensor matrix_rows(Backend& backend, const Plan::Matrix& matrix, int64_t begin, int64_t end) {
  const Shape shape = {end - begin, matrix.tensor.shape[1]};
  const Tensor identity = ops::zeros(backend, DType::kF32, shape);
  for (int64_t i = begin; i < end; ++i) identity.row<float>(i - begin)[i] = matrix.factor;
  Tensor rows = matrix.transform(backend, identity);
  // The entries of a Hadamard matrix are exactly 1 or -1.
  if (matrix.factor != 1) {
    for (float& entry : std::span(rows.row<float>(0), element_count(shape)))
      entry = std::round(entry);
  }
  if (matrix.tensor.dtype != DType::kF64) return ops::to_dense(backend, rows, matrix.tensor.dtype);
  Tensor wide(DType::kF64, shape);
  std::copy_n(rows.row<float>(0), element_count(shape), wide.row<double>(0));
  return wide;
}

SlabPass<Done> sparse_pass(Context& context, const Checkpoint& source, const Plan::Sparse& sparse,
                           const TensorSink& sink) {
  const SparseTensor& tensor = sparse.tensor;
  return {
      tensor.rows(), tensor.columns(), 1, [&](int64_t begin, int64_t end) {
        const int64_t offset = begin * tensor.columns() * size_of(tensor.dense.dtype);
        const Tensor rows =
            source.fetch(context.host, tensor.dense.name, offset, {end - begin, tensor.columns()});
        const std::optional<ops::IndexedBitmask> marks =
            mark_rows(context.host, *tensor.format, rows);
        if (!marks || marks->count() != sparse.starts[end] - sparse.starts[begin])
          throw InputError("{} changed while it was being read.",
                           source.place_of(tensor.dense.name));
        store_sparse_rows(context.host, tensor, begin, sparse.starts[begin], rows, *marks, sink);
        return Done{};
      }};
}

}  // namespace

double PlanWriter::cost(const Plan& plan) {
  std::vector<TensorInfo> read_back = plan.output();
  std::erase_if(read_back, std::not_fn(must_be_finite));
  double total = checking_cost(read_back) + streaming_cost(plan);
  for (const Plan::Copied& copy : plan.copied)
    total += slab_pass_cost(element_count(copy.source.shape));
  for (const Plan::Decoded& matrix : plan.decoded)
    total += slab_pass_cost(matrix.source.rows() * matrix.source.columns());
  for (const std::vector<std::string>& names : plan.experts.restacked)
    total += slab_pass_cost(element_count(plan.experts.moves->tensors.at(names[0]).shape) *
                            std::ssize(names));
  for (const Plan::Matrix& matrix : plan.matrices)
    total += slab_pass_cost(element_count(matrix.tensor.shape));
  return total;
}

TensorSink PlanWriter::begin(const Source& source, const Plan& plan) {
  folder_ = job_.journal.begin_step();
  config_ = plan.config;
  job_.log.begin("writing dense tensors");
  Ranks& ranks = job_.ranks;
  const bool makes = ranks.is_first() && job_.journal.state().files.empty();
  const std::vector<TensorInfo> tensors =
      plan.experts.joined ? join_experts(plan.output()) : plan.output();
  const auto open = [&](bool joins) {
    writer_.emplace(folder_, tensors, CheckpointWriter::kShardBytes, joins, *plan.container);
  };
  if (makes) open(false);
  ranks.wait();
  if (!makes) open(true);
  joiner_.emplace(plan.experts.joined ? plan.output() : std::vector<TensorInfo>(),
                  std::bind_front(&CheckpointWriter::write, &*writer_));
  job_.journal.watch(*writer_, [this] { joiner_->flush(); });
  const TensorSink sink = std::bind_front(&ExpertJoiner::write, &*joiner_);

  std::vector<SlabPass<Done>> passes;
  for (const Plan::Copied& copy : plan.copied) {
    if (!copy.rows.empty()) {
      passes.push_back(rows_pass(job_, source.checkpoint(), copy, sink));
      continue;
    }
    passes.push_back(
        pass_over(job_, source.checkpoint(), copy.source,
                  [&](int64_t offset, const Tensor& part) { sink(copy.name, offset, part); }));
  }
  for (const Plan::Decoded& matrix : plan.decoded) {
    const Slice& slice = matrix.source;
    passes.push_back(
        {slice.rows(), slice.columns(), slice.slab_unit(), [&](int64_t begin, int64_t end) {
           const Tensor rows = slice.read(job_.host, *source.weights, begin, end);
           sink(matrix.name, matrix.offset + begin * rows.row_bytes(), rows);
           return Done{};
         }});
  }
  for (const std::vector<std::string>& names : plan.experts.restacked)
    passes.push_back(restacking_pass(job_, source, plan, names, sink));
  for (const Plan::Matrix& matrix : plan.matrices) {
    const int64_t size = matrix.tensor.shape[0];
    passes.push_back({size, size, 1, [&](int64_t begin, int64_t end) {
                        const Tensor rows = matrix_rows(job_.host, matrix, begin, end);
                        sink(matrix.tensor.name, begin * rows.row_bytes(), rows);
                        return Done{};
                      }});
  }
  for (const Plan::Sparse& sparse : plan.sparse)
    passes.push_back(sparse_pass(job_, source.checkpoint(), sparse, sink));
  for_each_chunk(job_, passes, std::mem_fn(&SlabPass<Done>::elements), [&](auto part) {
    run_slab_passes<Done>(job_.log, {part.begin(), part.end()});
  });
  TensorSink computed = restacking(job_.backend, plan.experts.stacked, sink);
  stream_layers(job_, *source.weights, plan, computed);
  return computed;
}

// The files are synced after the check, so that the disk can catch up meanwhile. With several ranks
// they are synced first, since another machine sees only synced data.
Source PlanWriter::read_back() {
  job_.log.begin("checking the output");
  joiner_->flush();
  const std::vector<int64_t> counts = job_.ranks.totals(writer_->written());
  if (job_.ranks.count() > 1) writer_->finish(counts);
  job_.ranks.wait();
  Source written(Checkpoint(folder_, config_));
  require_sound(job_, written);
  writer_->finish(counts);
  return written;
}

void PlanWriter::commit(Json::Members outcome) {
  outcome.emplace_back("config", config_);
  job_.journal.end_step(Json::object(outcome));
}

Source last_written(Job& job) {
  const JobState& state = job.journal.state();
  return Source(Checkpoint(job.journal.folder_of(state.steps - 1), state.outcome["config"]));
}

// The fingerprint is a sum of hashes, so it does not depend on threads, ranks or shards.
std::string check_values(Context& context, const Checkpoint& checkpoint) {
  const std::vector<TensorInfo> tensors = checkpoint.tensors();
  std::atomic<uint64_t> sum = 0;
  std::vector<SlabPass<Done>> passes;
  for (const TensorInfo& tensor : tensors) {
    passes.push_back(
        pass_over(context, checkpoint, tensor, [&](int64_t offset, const Tensor& part) {
          Hash hash;
          hash.add(fmt::format("{} {} {} {}", tensor.name, name_of(tensor.dtype),
                               to_string(tensor.shape), offset));
          hash.add(part.bytes());
          sum += hash.value();
        }));
  }
  run_slab_passes(context.log, own_slab_passes(context.ranks, passes));
  return fmt::format("{:016x}", context.ranks.total(sum.load()));
}

std::string fingerprint(Context& context, const Checkpoint& checkpoint) {
  return fingerprint(checkpoint.config().dump() + check_values(context, checkpoint));
}

double checking_cost(const std::vector<TensorInfo>& tensors) {
  return sum_over(tensors, [](auto& one) { return slab_pass_cost(element_count(one.shape)); });
}

}  // namespace burnish
