// A kernel and its grid, as a dump shows them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dump/state.h"

namespace cuwarden::diagnose {

struct RunningKernel {
  std::string symbol;                 // mangled; empty if the dump lacks the code
  std::vector<Parameter> parameters;  // the position of each argument in grid->parameters
  std::optional<dump::Grid> grid;     // absent if the grid has finished
};

}  // namespace cuwarden::diagnose
