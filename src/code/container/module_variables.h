// The variables that a cubin defines.
#pragma once

#include "code/container/cubin.h"

namespace cuwarden::code {

struct Variable {
  std::string_view name;
  bool is_managed = false;
};

// Returns the __device__, __constant__, __managed__ and static variables, excluding string literals.
std::vector<Variable> list_variables(const Cubin& cubin);

}  // namespace cuwarden::code
