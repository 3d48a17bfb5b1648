// Descriptions of CUDA errors. The driver API and the runtime API use the same codes.
#pragma once

#include <span>

#include "diagnose/queries/finding_types.h"

namespace cuwarden::diagnose {

struct CudaError {
  int code;
  std::string_view runtime_name;  // after "cudaError"
  std::string_view driver_name;   // after "CUDA_ERROR_"
  // The text of cudaGetErrorString, or its distinctive substring. Fingerprints hash it.
  std::string_view message;
  Kind kind;
  std::string_view meaning;       // sentences
  std::string_view next_command;  // a shell command
};

std::span<const CudaError> list_cuda_errors();
const CudaError* find_cuda_error(int code);

std::string format_error_label(int code);  // "error 719 (unspecified launch failure)"

}  // namespace cuwarden::diagnose
