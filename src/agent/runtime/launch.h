// One kernel launch by the program, as tools see it.
#pragma once

#include <span>

#include "agent/runtime/kernels.h"

namespace cuwarden::agent {

struct Launch {
  const CUlaunchConfig& config;
  CUfunction function;  // or a CUkernel
  void** parameters;    // null if the program packed them itself
  void** extra;
  const Kernel& kernel;
  Bytes arguments;
  const trace::Operation& operation;
};

inline std::span<const CUlaunchAttribute> get_launch_attributes(const CUlaunchConfig& config) {
  return {config.attrs, config.attrs != nullptr ? config.numAttrs : 0};
}

}  // namespace cuwarden::agent
