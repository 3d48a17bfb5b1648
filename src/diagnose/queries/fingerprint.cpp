#include "diagnose/queries/fingerprint.h"

#include <format>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "finding/formatting.h"
#include "gpu/xid/log_line.h"
#include "incident/model/queries.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {

std::string compute_fingerprint(std::string_view key, const Finding& finding) {
  const std::string location = finding.location ? fingerprint_key::format_location({*finding.location})
                                                : std::format("{:#x}", finding.code_offset.value_or(0));
  const uint64_t hash = compute_fnv1a(std::format("{} {} {}", key, finding.kernel, location));
  return std::format("{:010x}", (hash ^ hash >> 40) & 0xff'ffff'ffff);
}

namespace fingerprint_key {

std::string format_hang_in_driver(std::string_view call) {
  return std::format("hang stuck in the driver, in {}", call);
}

std::string format_hang_in_kernel(std::string_view kernel) {
  return kernel.empty() ? "hang in " : std::format("hang in kernel {}", kernel);
}

std::string format_hang_in_operation(const incident::Process& process, const trace::OperationRecord* operation,
                                     const std::vector<Launch>& candidates) {
  if (operation == nullptr) return "hang in queued work";
  if (!candidates.empty()) return std::format("hang in kernel {} or one queued behind it", candidates.front().kernel);
  // format_bytes() is part of two keys, and the tests pin its output for them.
  switch (operation->kind) {
    using enum trace::OperationKind;
    case launch: return "hang in " + symbols::get_unqualified_name(incident::get_kernel(process, *operation).name);
    case graph_launch: return std::format("hang in graph {}", operation->graph);
    case copy: return "hang in copy of " + format_bytes(operation->bytes);
    case set: return "hang in memset of " + format_bytes(operation->bytes);
    case host_function: return "hang in a host function";
    case signal: return "hang in stream write or semaphore signal";
    case external_wait: return "hang in a wait for a memory word or semaphore";
    case capture_begin: return "hang in start of capture";
    case capture_end: return "hang in end of capture";
  }
  return "hang in operation";
}

std::string format_invalid_access(const trace::InvalidAccess& access) {
  const std::string origin =
      access.argument != 0 ? std::to_string(access.argument) : symbols::demangle_symbol(access.variable.get_view());
  std::string key = std::format("sanitize space {} access {} freed {} origin {}", std::to_underlying(access.space),
                                std::to_underlying(access.access), access.buffer.freed_time != 0, origin);
  if (access.error == trace::AccessError::bounds) return key;
  return std::format("{} error {}", key, std::to_underlying(access.error));
}

std::string format_rejected_launch(std::string_view kernel) {
  return std::format("a launch of kernel {} was refused", kernel);
}

std::string format_kernel_never_ran(std::string_view kernel) { return std::format("kernel {} never ran", kernel); }

std::string format_failed_call(std::string_view call) { return std::format("{} failed before the program did", call); }

// `message` is CUDA's own text.
std::string format_cuda_error(const CudaError& error) {
  return std::format("CUDA error {} ({})", error.code, error.message);
}

std::string format_xid(const gpu::XidEvent& event) {
  if (event.code) return std::format("xid {}", *event.code);
  // An incident stores the driver's line, but not the state that it was recognized as.
  const std::optional<gpu::FatalState> state = gpu::find_fatal_state(event.message);
  switch (state.value_or(gpu::FatalState::off_the_bus)) {
    using enum gpu::FatalState;
    case initialization_failed: return "the driver could not initialise the GPU";
    case firmware_still_running: return "the GPU's firmware was left running, and cannot be started again";
    case firmware_unresponsive: return "the GPU's firmware keeps failing to answer";
    case uvm_failed: return "the unified memory driver has given up, on every GPU";
    case off_the_bus: break;
  }
  return "the GPU has fallen off the bus, often from heat, power or a loose card";
}

std::string format_location(const Frames& stack) {
  if (stack.empty() || (stack.front().line <= 0 && stack.front().module.empty())) return "";
  const Frame& frame = stack.front();
  return frame.line > 0 ? std::format("{}:{}", get_base_name(frame.file), frame.line)
                        : std::format("{}+{:#x}", get_base_name(frame.module), frame.offset);
}

std::string format_call_site(const Frames& stack) {
  constexpr size_t kMaxNameSize = 60;
  if (stack.empty()) return "";
  std::string name = stack.front().function.ends_with("}::operator()") ? "<lambda>" : stack.front().function;
  const size_t arguments_index = name.find('<', 1);
  if (name.size() > kMaxNameSize && arguments_index != std::string::npos)
    name = name.substr(0, arguments_index) + "<...>";
  if (!name.empty() && !name.starts_with('<')) name += "()";
  return join_nonempty({name, format_location(stack)}, " ");
}

}  // namespace fingerprint_key
}  // namespace cuwarden::diagnose
