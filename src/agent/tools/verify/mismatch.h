// Locates and records a mismatch between runs.
#pragma once

#include "agent/snapshot/memory_snapshot.h"
#include "agent/tools/verify/kernel_info.h"

namespace cuwarden::agent::verify {

// Compares the current memory with `first_results`. Returns nullopt if they differ only outside a buffer.
std::optional<trace::ResultMismatch> locate_mismatch(StreamExecutor& executor, const MemoryMap& map,
                                                     const MemorySnapshot& snapshot, const ChunkCopy& first_results,
                                                     const ChunkIndices& chunks);

size_t count_distinct_results(const std::vector<Checksums>& runs);

// Adds the statistics of `runs` and the kernel's properties, and records a diagnostic.
void report_mismatch(trace::ResultMismatch mismatch, const std::vector<Checksums>& runs, const KernelInfo& kernel_info,
                     const Launch& launch, const Context& context);

}  // namespace cuwarden::agent::verify
