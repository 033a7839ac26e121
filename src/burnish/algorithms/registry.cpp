#include "algorithms/algorithm.h"
#include "base/error.h"
#include "base/text.h"

namespace burnish {

const Algorithm& find_algorithm(const std::string& name) {
  std::vector<std::string> names;
  for (const Algorithm* algorithm : {&rtn_algorithm(), &gptq_algorithm()}) {
    if (algorithm->name == lower_case(name)) return *algorithm;
    names.emplace_back(algorithm->name);
  }
  throw InputError("Unknown method \"{}\". The methods are {}.", name, list_of(names));
}

}  // namespace burnish
