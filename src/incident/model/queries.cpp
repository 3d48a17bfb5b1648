#include "incident/model/queries.h"

#include <algorithm>
#include <cstring>

namespace cuwarden::incident {

const trace::Kernel& get_kernel(const trace::Snapshot& process, const trace::Operation& launch) {
  static const trace::Kernel unknown;
  const auto found = process.kernels.find(launch.kernel);
  return found == process.kernels.end() ? unknown : found->second;
}

std::span<const std::byte> get_argument_bytes(std::span<const std::byte> arguments, Parameter parameter) {
  if (uint64_t{parameter.offset} + parameter.size > arguments.size()) return {};
  return arguments.subspan(parameter.offset, parameter.size);
}

std::vector<uint64_t> split_into_words(std::span<const std::byte> bytes) {
  std::vector<uint64_t> words(bytes.size() / sizeof(uint64_t));
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint64_t));
  return words;
}

bool matches_grid(const trace::OperationRecord& launch, const trace::Kernel& kernel, const dump::Grid& grid) {
  // The padding between arguments is unspecified, and may differ.
  const auto matches_argument = [&](Parameter parameter) {
    const auto recorded = get_argument_bytes(launch.arguments, parameter);
    const auto dumped = get_argument_bytes(grid.parameters, parameter);
    return recorded.empty() || dumped.empty() || std::ranges::equal(recorded, dumped);
  };
  return launch.grid == grid.size && launch.block == grid.block_size &&
         std::ranges::all_of(kernel.parameters, matches_argument);
}

bool has_pointer_into(const trace::OperationRecord& launch, const trace::Allocation& buffer) {
  return std::ranges::any_of(split_into_words(launch.arguments),
                             [&](uint64_t word) { return contains_address(buffer, word); });
}

bool writes_address(const trace::Operation& operation, uint64_t address) {
  const bool writes = operation.kind == trace::OperationKind::copy || operation.kind == trace::OperationKind::set;
  return writes && operation.destination != 0 &&
         contains_address({.address = operation.destination, .size = operation.bytes}, address);
}

bool is_in_corruption_window(const trace::OperationRecord& operation, const trace::CorruptedCanary& canary) {
  return !operation.rejected && operation.sequence > canary.clean_sequence &&
         operation.time >= canary.buffer.allocated_time && operation.time <= canary.found_time;
}

std::vector<const trace::OperationRecord*> list_graph_nodes(const trace::Snapshot& process,
                                                            const trace::Operation& replay) {
  std::vector<const trace::OperationRecord*> nodes;
  std::map<uint64_t, size_t> node_indices;
  for (const trace::OperationRecord& node : process.graph_nodes) {
    if (node.graph != replay.graph || node.time > replay.time) continue;
    const auto [entry, added] = node_indices.try_emplace(node.number, nodes.size());
    if (added) nodes.emplace_back();
    nodes[entry->second] = &node;
  }
  return nodes;
}

}  // namespace cuwarden::incident
