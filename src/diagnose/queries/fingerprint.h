// A fingerprint identifies a finding across runs. Users have them in GPU histories, run histories and batch stores, so
// no value may ever change; tests/e2e/explain/test_fingerprints.py pins them.
//
// The hashed key is never shown. The keys here read like messages because the first release hashed its messages, but
// they are frozen: reword a message, and leave its key as it is.
#pragma once

#include "diagnose/queries/cuda_errors.h"
#include "diagnose/queries/finding_types.h"
#include "incident/model/incident.h"

namespace cuwarden::diagnose {

// Hashes `key`, the kernel, and the source line or else the code offset: nothing that varies between runs.
std::string compute_fingerprint(std::string_view key, const Finding& finding);

namespace fingerprint_key {

inline constexpr std::string_view kGpuLost = "the GPU has fallen off the bus";
inline constexpr std::string_view kSelfTestFailed = "the GPU failed its self-test";
inline constexpr std::string_view kNotUsingCuda = "the job is not using CUDA";
inline constexpr std::string_view kHangAfterExit = "hang ended";
inline constexpr std::string_view kHangInHostCode = "hang in host code, with the GPU idle";

std::string format_hang_in_driver(std::string_view call);
std::string format_hang_in_kernel(std::string_view kernel);
// For a hang whose kernel is unknown. `operation` is the oldest one on a stalled stream, or null.
std::string format_hang_in_operation(const incident::Process& process, const trace::OperationRecord* operation,
                                     const std::vector<Launch>& candidates);

// For a finding of --sanitize. Its fingerprint omits the code offset, since it covers several instructions.
std::string format_invalid_access(const trace::InvalidAccess& access);

std::string format_rejected_launch(std::string_view kernel);
std::string format_kernel_never_ran(std::string_view kernel);
std::string format_failed_call(std::string_view call);
std::string format_cuda_error(const CudaError& error);
std::string format_xid(const gpu::XidEvent& event);

// Parts of keys, from the innermost frame of `stack`. Both return "" for an empty stack.
std::string format_location(const Frames& stack);   // "blur.cu:88"
std::string format_call_site(const Frames& stack);  // "main() blur.cu:88"

}  // namespace fingerprint_key
}  // namespace cuwarden::diagnose
