#include "jobs/output.h"

#include "base/error.h"
#include "base/text.h"
#include "jobs/passes.h"

namespace burnish {
namespace {

constexpr const char* kRecipeFile = "recipe.yaml";

// Masks and other buffers may hold infinities on purpose.
bool must_be_finite(const TensorInfo& tensor) {
  const std::string leaf = tensor.name.substr(tensor.name.rfind('.') + 1);
  return is_float_type(tensor.dtype) &&
         (leaf == "weight" || leaf == "bias" || leaf.find("scale") != std::string::npos ||
          leaf.find("_proj") != std::string::npos);
}

// Hands `visit` each piece of a tensor, and the piece's offset in bytes.
Pass<Done> pass_over(Job& job, const Checkpoint& checkpoint, const TensorInfo& tensor,
                     std::function<void(int64_t offset, const Tensor& piece)> visit) {
  return {element_count(tensor.shape), 1, 1,
          [&job, &checkpoint, &tensor, visit = std::move(visit)](int64_t begin, int64_t end) {
            const int64_t offset = begin * size_of(tensor.dtype);
            visit(offset, must_be_finite(tensor)
                              ? checkpoint.fetch(job.host, tensor.name, offset, {end - begin})
                              : checkpoint.fetch_raw(job.host, tensor.name, offset, {end - begin}));
            return Done{};
          }};
}

Tensor matrix_rows(Backend& backend, const Plan::Matrix& matrix, int64_t begin, int64_t end) {
  const Shape shape = {end - begin, matrix.tensor.shape[1]};
  const Tensor identity = ops::zeros(backend, DType::kF32, shape);
  for (int64_t i = begin; i < end; ++i) identity.row<float>(i - begin)[i] = matrix.factor;
  Tensor rows = matrix.turn(backend, identity);
  // Those of a Hadamard matrix are exactly 1 or -1.
  if (matrix.factor != 1) {
    for (float& entry : std::span(rows.row<float>(0), element_count(shape)))
      entry = std::round(entry);
  }
  if (matrix.tensor.dtype != DType::kF64) return ops::to_dense(backend, rows, matrix.tensor.dtype);
  Tensor wide(DType::kF64, shape);
  std::copy_n(rows.row<float>(0), element_count(shape), wide.row<double>(0));
  return wide;
}

fs::path apart_from(const Source& source, const fs::path& path) {
  OutputFolder::require_apart(path, source.checkpoint().folder());
  return path;
}

// The weights, and any file that says how they were quantized.
std::vector<std::string> replaced_files(const Source& source, const Plan& plan) {
  std::vector<std::string> files = source.checkpoint().files();
  if (!plan.recipe.empty()) files.emplace_back(kRecipeFile);
  if (source.weights->quantized().empty()) return files;
  for (const Dialect* dialect : all_dialects()) files.emplace_back(dialect->side_file);
  return files;
}

}  // namespace

Output::Output(Job& job, const Source& source, const Plan& plan, const fs::path& path,
               bool overwrite)
    : job_(job),
      source_(source),
      plan_(plan),
      folder_(apart_from(source, path), overwrite),
      side_files_(source.checkpoint().folder(), replaced_files(source, plan)) {
  if (!side_files_.left_out.empty()) {
    job.log.note("Not copying hidden files or the weights in other forms: {}.",
                 list_of(side_files_.left_out, 5));
  }
  if (!plan.recipe.empty() && fs::exists(source.checkpoint().folder() / kRecipeFile)) {
    job.log.note("The output's {} is this job's. The source's own stays with the source.",
                 kRecipeFile);
  }
  folder_.require_space(bytes_of(plan.output()) + side_files_.bytes);
}

double Output::cost() const {
  double total = checking_cost(plan_.output());
  for (const Plan::Copied& copy : plan_.copied)
    total += pass_cost(element_count(copy.source.shape));
  for (const Plan::Decoded& matrix : plan_.decoded)
    total += pass_cost(matrix.source.rows() * matrix.source.columns());
  for (const Plan::Matrix& matrix : plan_.matrices)
    total += pass_cost(element_count(matrix.tensor.shape));
  return total;
}

TensorSink Output::begin() {
  job_.log.begin("writing dense tensors");
  side_files_.copy_to(folder_.staging());
  if (!plan_.recipe.empty()) write_text(folder_.staging() / kRecipeFile, plan_.recipe);
  CheckpointWriter& writer = writer_.emplace(folder_.staging(), plan_.output());

  std::vector<Pass<Done>> passes;
  for (const Plan::Copied& copy : plan_.copied) {
    passes.push_back(pass_over(
        job_, source_.checkpoint(), copy.source,
        [&](int64_t offset, const Tensor& piece) { writer.write(copy.name, offset, piece); }));
  }
  for (const Plan::Decoded& matrix : plan_.decoded) {
    const Slice& slice = matrix.source;
    passes.push_back(
        {slice.rows(), slice.columns(), slice.slab_unit(), [&](int64_t begin, int64_t end) {
           const Tensor rows = slice.read(job_.host, *source_.weights, begin, end);
           writer.write(matrix.name, matrix.offset + begin * rows.row_bytes(), rows);
           return Done{};
         }});
  }
  for (const Plan::Matrix& matrix : plan_.matrices) {
    const int64_t size = matrix.tensor.shape[0];
    passes.push_back({size, size, 1, [&](int64_t begin, int64_t end) {
                        const Tensor rows = matrix_rows(job_.host, matrix, begin, end);
                        writer.write(matrix.tensor.name, begin * rows.row_bytes(), rows);
                        return Done{};
                      }});
  }
  run_passes(job_.log, passes);
  return [&writer](const std::string& name, int64_t offset, const Tensor& part) {
    writer.write(name, offset, part);
  };
}

// The disk is still catching up while the files are checked, so they are synced afterwards.
Source Output::read_back() {
  job_.log.begin("checking the output");
  Source written(Checkpoint(folder_.staging(), plan_.config));
  check_values(job_, written.checkpoint());
  writer_->finish();
  return written;
}

void Output::publish(const Json& settings) { folder_.publish(plan_.config, settings); }

int64_t bytes_of(const std::vector<TensorInfo>& tensors) {
  int64_t total = 0;
  for (const TensorInfo& tensor : tensors) total += tensor.bytes();
  return total;
}

void check_values(Job& job, const Checkpoint& checkpoint) {
  const std::vector<TensorInfo> tensors = checkpoint.tensors();
  std::vector<Pass<Done>> passes;
  for (const TensorInfo& tensor : tensors) {
    if (!must_be_finite(tensor)) continue;
    passes.push_back(pass_over(job, checkpoint, tensor, [](int64_t, const Tensor&) {}));
  }
  run_passes(job.log, passes);
}

double checking_cost(const std::vector<TensorInfo>& tensors) {
  double total = 0;
  for (const TensorInfo& tensor : tensors) {
    if (must_be_finite(tensor)) total += pass_cost(element_count(tensor.shape));
  }
  return total;
}

}  // namespace burnish
