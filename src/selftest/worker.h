// The worker process, which tests one GPU. It prints one JSON object per line: {"step", "fraction"} for progress, then
// {"result"}. {"shared"} means that the GPU has other users, and {"timeout"} that the failure in the result is a hang.
#pragma once

#include "selftest/runner.h"

namespace cuwarden::selftest {

inline constexpr const char* kWorkerCommand = "check-child";
inline constexpr const char* kStartingStep = "start";

// The GPU `uuid` must be CUDA device 0. With `peer_uuid`, which is device 1, only copies between the two are tested.
void run_worker(const std::string& uuid, const std::string& peer_uuid, Options options);

// Returns, for example, "in the fp32 test".
std::string format_step_context(std::string_view step);

}  // namespace cuwarden::selftest
