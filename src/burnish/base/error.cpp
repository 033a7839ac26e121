#include "base/error.h"

namespace burnish {

void fail_assertion(const char* condition, const char* file, int line) {
  throw std::logic_error(fmt::format("{}:{}: `{}` does not hold", file, line, condition));
}

}  // namespace burnish
