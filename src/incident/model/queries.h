// Queries on recorded launches and memory that both collection and diagnosis use.
#pragma once

#include <span>

#include "incident/model/incident.h"

namespace cuwarden::incident {

inline constexpr int kOutOfMemoryError = 2;  // the CUresult

inline bool is_in_flight(const trace::OperationRecord& operation) { return !operation.finished && !operation.rejected; }

inline bool contains_address(const trace::Allocation& allocation, uint64_t address) {
  return address >= allocation.address && address - allocation.address < allocation.size;
}

// Returns true if the name or symbol `kernel` is that of a kernel that waits for other processes.
inline bool is_collective_kernel(std::string_view kernel) {
  return kernel.contains("nccl") || kernel.contains("nvshmem");
}

const trace::Kernel& get_kernel(const trace::Snapshot& process, const trace::Operation& launch);

// Empty if the bytes were not recorded.
std::span<const std::byte> get_argument_bytes(std::span<const std::byte> arguments, Parameter parameter);

// Returns each aligned 8-byte word: every potential pointer.
std::vector<uint64_t> split_into_words(std::span<const std::byte> bytes);

// Returns true if `grid` has the dimensions of `launch` and, where both are known, its arguments.
bool matches_grid(const trace::OperationRecord& launch, const trace::Kernel& kernel, const dump::Grid& grid);

bool has_pointer_into(const trace::OperationRecord& launch, const trace::Allocation& buffer);
bool writes_address(const trace::Operation& operation, uint64_t address);  // a copy or a memset

// Returns true if `operation` ran between the canary's last successful check and the check that failed.
bool is_in_corruption_window(const trace::OperationRecord& operation, const trace::CorruptedCanary& canary);

// Returns the nodes that `replay` ran, each as last updated before the replay.
std::vector<const trace::OperationRecord*> list_graph_nodes(const trace::Snapshot& process,
                                                            const trace::Operation& replay);

}  // namespace cuwarden::incident
