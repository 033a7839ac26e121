#include "data/row_source.h"

#include "base/error.h"

namespace burnish {

void reject_token(const std::string& place, int64_t id, int64_t vocabulary) {
  throw InputError(
      "{}: token {} is outside the model's vocabulary, 0 to {}. Use the model's own tokenizer.",
      place, id, vocabulary - 1);
}

}  // namespace burnish
