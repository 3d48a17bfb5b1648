// The variable assignments with which a job file requests GPUs, so that the file remains a valid shell script.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "batch/core/job.h"
#include "batch/job_file/shell_syntax.h"

namespace cuwarden::batch {

struct RequestAndCommand {
  std::optional<GpuRequest> request;
  std::string command;  // without its leading requests
};

// `syntax` is that of `text`. Throws std::invalid_argument for an invalid or contradictory request.
RequestAndCommand extract_gpu_request(std::string_view text, const ShellSyntax& syntax);

// True if `command` sets CUDA_VISIBLE_DEVICES, and so may run on other GPUs than those assigned to it.
bool sets_visible_devices(std::string_view command);

}  // namespace cuwarden::batch
