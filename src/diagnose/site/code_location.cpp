#include "diagnose/site/code_location.h"

namespace cuwarden::diagnose {

std::optional<size_t> CodeLocation::find_index(uint64_t address) const {
  const uint64_t offset = address - function.address;
  const bool is_inside = offset % code::kInstructionSize == 0 && offset / code::kInstructionSize < graph.size();
  return is_inside ? std::optional(offset / code::kInstructionSize) : std::nullopt;
}

std::optional<CodeLocation> CodeIndex::find_location(uint64_t address) {
  const dump::Function* function = device_.find_function(address);
  if (function == nullptr) return std::nullopt;
  CodeLocation location{*function,
                        graphs_.try_emplace(function->address, function->code, device_.sm_version).first->second};
  const auto index = location.find_index(address);
  if (!index) return std::nullopt;
  location.index = *index;
  return location;
}

std::vector<symbols::Frame> CodeIndex::get_frames(uint64_t address, std::span<const uint64_t> callers) const {
  std::vector<symbols::Frame> stack;
  const auto append_frames = [&](uint64_t pc) {
    const auto found = device_.frames.find(pc);
    if (found != device_.frames.end()) stack.insert(stack.end(), found->second.begin(), found->second.end());
  };
  append_frames(address);
  for (size_t index = 0; index < callers.size(); ++index) {
    if (index == 0 || callers[index] != callers[index - 1])
      append_frames(callers[index] - code::kInstructionSize);  // collapses recursion
  }
  return stack;
}

RunningKernel CodeIndex::build_running_kernel(uint64_t entry, const dump::Grid* grid) const {
  RunningKernel kernel;
  if (const dump::Function* function = device_.find_function(entry); function != nullptr && function->kernel) {
    kernel = {function->name, function->parameters};
  }
  if (grid != nullptr) kernel.grid = *grid;
  return kernel;
}

}  // namespace cuwarden::diagnose
