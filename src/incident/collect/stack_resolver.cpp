#include "incident/collect/stack_resolver.h"

#include <algorithm>

namespace cuwarden::incident {
namespace {

constexpr size_t kMaxFrames = 8000;
constexpr size_t kMaxNameBytes = 200;  // a framework's template names can be kilobytes

}  // namespace

HostStack StackResolver::resolve_stack(const trace::Stack& stack, const std::vector<trace::HostModule>& modules) {
  HostStack resolved;
  if (frames_.size() > kMaxFrames) return resolved;
  const ptrdiff_t module_count = std::min(stack.module_count, modules.size());
  for (const uint64_t address : stack.return_addresses) {
    // A later module may occupy the addresses of one that was unloaded.
    const auto module = std::find_if(
        modules.rend() - module_count, modules.rend(),
        [&](const trace::HostModule& candidate) { return candidate.begin < address && address <= candidate.end; });
    if (module == modules.rend()) continue;
    const std::vector<uint32_t>& found = resolve_address(module->path, address - module->bias);
    resolved.native.insert(resolved.native.end(), found.begin(), found.end());
  }
  for (const trace::PythonFrame& frame : stack.python) {
    const auto [entry, added] = python_cache_.try_emplace({frame.file, frame.line, frame.function});
    if (added)
      entry->second = add_frame({{frame.function, frame.file, static_cast<uint32_t>(std::max(frame.line, 0))}});
    resolved.python.push_back(entry->second);
  }
  return resolved;
}

const std::vector<uint32_t>& StackResolver::resolve_address(const std::string& module, uint64_t offset) {
  const auto [entry, added] = native_cache_[module].try_emplace(offset);
  if (added) {
    std::vector<symbols::Frame> found = symbols_.resolve_frames(module, offset - 1);
    if (found.empty()) found.emplace_back();
    for (symbols::Frame& frame : found) entry->second.push_back(add_frame({std::move(frame), module, offset}));
  }
  return entry->second;
}

uint32_t StackResolver::add_frame(HostFrame frame) {
  if (frame.function.size() > kMaxNameBytes) frame.function.replace(kMaxNameBytes, std::string::npos, "...");
  frames_.push_back(std::move(frame));
  return frames_.size() - 1;
}

}  // namespace cuwarden::incident
