#include "quant/weights/flaws.h"

#include <algorithm>

#include "base/error.h"
#include "io/unsupported.h"

namespace burnish {

bool Flaws::any_fatal() const {
  return collects() && std::any_of(list_->begin(), list_->end(),
                                   [](const Flaw& flaw) { return flaw.kind < Flaw::kUnlisted; });
}

void Flaws::report(Flaw::Kind kind, const std::string& subject, const std::string& message) const {
  if (!collects()) throw InputError("{}", message);
  list_->push_back({kind, subject, message});
}

bool Flaws::attempt(Flaw::Kind kind, const std::string& subject,
                    const std::function<void()>& step) const {
  try {
    step();
    return true;
  } catch (const UnsupportedFormat&) {
    throw;
  } catch (const InputError& error) {
    if (!collects()) throw;
    report(kind, subject, error.what());
    return false;
  }
}

bool Flaws::require(const TensorStore& store, const TensorInfo& expected) const {
  const std::string& name = expected.name;
  Shape shape;
  return attempt(Flaw::kMissing, name, [&] { shape = store.at(name).shape; }) &&
         attempt(Flaw::kType, name,
                 [&] {
                   store.require({name, expected.dtype, shape});
                 }) &&
         attempt(Flaw::kShape, name, [&] { store.require(expected); });
}

}  // namespace burnish
