#include "model/families/ngram_tables.h"

#include "model/sublayers/ngram_embedding.h"

namespace burnish {
namespace {

int64_t next_prime(int64_t after) {
  int64_t candidate = std::max<int64_t>(after + 1, 2);
  for (int64_t divisor = 2; divisor * divisor <= candidate; ++divisor) {
    if (candidate % divisor != 0) continue;
    ++candidate;
    divisor = 1;
  }
  return candidate;
}

// Each head has a prime number of rows, and the next head has the next prime, in all the blocks.
void add_table(const Config& config, int64_t& prime, NgramEmbeddingSpec& ngrams,
               DecoderSpec& spec) {
  const int64_t heads = (ngrams.longest - 1) * ngrams.heads;
  if (ngrams.keys.inputs % heads != 0)
    config["ple_embed_dim"].reject("a multiple of (ngram_size - 1) * heads_per_ngram");
  for (int64_t i = 0; i < heads; ++i) ngrams.rows += prime = next_prime(prime);
  const int64_t unit = read_size(config["make_ngram_vocab_size_divisible_by"].or_else(128));
  ngrams.rows = ceil_div(ngrams.rows, unit) * unit;
  const std::string table = ngrams.module + "ple_embedding.ngram_embedding";
  const bool is_split = !config.has_tensor("ngram_embedding.weight");
  ngrams.shard_rows = ceil_div(
      ngrams.rows, is_split ? config["split_ngram_parts"].or_else(512).integer(1, 1 << 12) : 1);
  if (ngrams.shard_rows > INT32_MAX)
    throw Unsupported("`{}` has more rows in one tensor than this version can read.", table);
  for (int64_t first = 0; first < ngrams.rows; first += ngrams.shard_rows) {
    ngrams.shards.push_back(is_split ? fmt::format("{}.shard_{}", table, ngrams.shards.size())
                                     : table);
    spec.ngram_tables.emplace_back(
        ngrams.shards.back(),
        Shape{std::min(ngrams.shard_rows, ngrams.rows - first), ngrams.keys.inputs / heads});
  }
}

}  // namespace

void add_ngram_embeddings(const Config& config, DecoderSpec& spec) {
  if (config.has_tensor("ngram_embedding.weight_scale"))
    throw Unsupported("This version cannot run a model whose n-gram tables are quantized.");
  const std::vector<int64_t> numbers =  // These count from 1.
      config["ple_layer_ids"].or_else(Json::array({})).integers(1, std::ssize(spec.blocks));
  int64_t prime = config["ngram_vocab_size_base"].or_else(20'000'000).integer(1, INT32_MAX) - 1;
  for (const int64_t number : std::set(numbers.begin(), numbers.end())) {
    BlockSpec& block = spec.blocks[number - 1];
    const int64_t inputs = read_size(config["ple_embed_dim"].or_else(spec.width));
    const Json eos = config["eos_token_id"];
    NgramEmbeddingSpec ngrams;
    ngrams.module = block.prefix + "ple.";
    ngrams.longest = config["ngram_size"].or_else(3).integer(2, 8);
    ngrams.heads = config["heads_per_ngram"].or_else(8).integer(1, 64);
    ngrams.eos = static_cast<int32_t>(
        (eos.is_array() && !eos.is_empty() ? eos.items()[0] : eos).integer(0, INT32_MAX));
    ngrams.keys = {ngrams.module + "key_proj", inputs, spec.residual_width()};
    ngrams.values = {ngrams.module + "value_proj", inputs, spec.width};
    ngrams.epsilon = spec.final_norm->epsilon;
    ngrams.convolution = {{ngrams.module + "conv1d"},
                          config["ple_conv_kernel_size"].or_else(4).integer(2, 64),
                          false,
                          {{0, spec.residual_width()}},
                          ngrams.longest};
    add_table(config, prime, ngrams, spec);
    block.add({}, std::move(ngrams));
    std::ranges::rotate(block.sublayers, block.sublayers.end() - 1);
  }
}

}  // namespace burnish
