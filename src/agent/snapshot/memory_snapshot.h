// The context's memory as it was before a launch. All of it is checksummed, in chunks, which shows where a run wrote.
// Only what the launch can reach is copied: the buffers that its arguments and its module's variables point into, and
// those that these point into in turn.
#pragma once

#include "agent/snapshot/device_buffer.h"
#include "agent/snapshot/stream_executor.h"

namespace cuwarden::agent {

using Checksums = std::vector<uint64_t>;
using ChunkIndices = std::vector<uint32_t>;  // in ascending order

ChunkIndices list_differing_chunks(const Checksums& a, const Checksums& b);

// A copy, in GPU memory, of the contents of some chunks.
class ChunkCopy {
 public:
  ChunkCopy(StreamExecutor& executor, const std::vector<Chunk>& all_chunks, ChunkIndices selected);

  std::optional<uint64_t> get_saved_address(uint32_t chunk) const;

 private:
  ChunkIndices selected_;
  std::vector<uint64_t> offsets_;  // and the total
  DeviceBuffer buffer_;
};

class MemorySnapshot {
 public:
  MemorySnapshot(StreamExecutor& executor, const MemoryMap& map, const std::vector<const Region*>& roots);

  Checksums compute_checksums();

  // The chunks that changed since the snapshot. Throws SnapshotError if one was not saved, and so cannot be restored:
  // another writer changed it, or the kernel computed its address.
  ChunkIndices list_changed_chunks(const Checksums& checksums) const;

  ChunkCopy copy_chunks(ChunkIndices chunks) { return {executor_, chunks_, std::move(chunks)}; }
  void restore_chunks(const ChunkIndices& changed);

  const Chunk& get_chunk(uint32_t index) const { return chunks_[index]; }
  uint64_t get_saved_address(uint32_t chunk) const { return *saved_chunks_->get_saved_address(chunk); }

 private:
  std::vector<ChunkChecksum> checksum_chunks(uint32_t range_count);
  ChunkIndices find_reachable_chunks(const MemoryMap& map, std::vector<const Region*> pending,
                                     const std::vector<ChunkChecksum>& found);

  StreamExecutor& executor_;
  std::vector<Chunk> chunks_;
  std::vector<AddressInterval> ranges_;
  DeviceBuffer tables_;
  Checksums checksums_;
  std::optional<ChunkCopy> saved_chunks_;
};

}  // namespace cuwarden::agent
