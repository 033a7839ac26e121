// Takes the place of the back ends in the instrumented build, where they would take minutes to
// compile and never run.

#include "backend/backend.h"
#include "base/error.h"

namespace burnish {

std::unique_ptr<Backend> make_cpu_backend() {
  fail_assertion("no reader runs a kernel", __FILE__, __LINE__);
}

}  // namespace burnish
