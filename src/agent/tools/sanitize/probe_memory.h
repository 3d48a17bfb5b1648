// The memory through which one context's probes exchange data with the host. It needs an outside lock.
#pragma once

#include <memory>

#include "agent/runtime/streams.h"
#include "agent/tools/sanitize/buffer_map.h"

namespace cuwarden::agent::sanitize {

// Returns CUDA_ERROR_NOT_READY after `timeout_ns`: the program's kernels may fill the GPU until this thread goes on.
CUresult poll_agent_stream(const Context& context, uint64_t timeout_ns);

class ProbeMemory {
 public:
  // Returns null if the driver has no memory for it. The context frees all that this allocates.
  static std::unique_ptr<ProbeMemory> create_for_context(Context& context);

  Context& get_context() const { return context_; }
  // Fills in `record_counter` and `records`.
  void describe_records(code::ProbeParameters& parameters) const;

  // Returns the address of `count` zeroed counters, or 0.
  uint64_t allocate_counters(size_t count);
  // These do nothing, or return nullopt, if the GPU does not answer at once.
  std::optional<uint32_t> read_counter(uint64_t address);
  void reset_counter(uint64_t address);

  bool has_record() const;
  // Requires has_record().
  code::ProbeRecord take_record();

  // A poison table, which starts with its descriptor.
  struct Table {
    uint64_t address;  // for the probes
    const code::Bounds* entries;
    size_t copy_size = 0;  // in bytes; 0 if the probes read `entries` themselves

    // Call ahead of the launch, without the lock.
    bool queue_copy(CUstream stream) const {
      return copy_size == 0 || DRIVER(cuMemcpyHtoDAsync)(address, entries, copy_size, stream) == CUDA_SUCCESS;
    }
  };
  // The table has the map's ranges, and stays intact until `stream` has completed the operation `sequence`. It is in
  // device memory if `thread_count` threads would be slow to search it in host memory. Returns nullopt if too many are
  // in use.
  std::optional<Table> publish_table(const BufferMap& buffers, const Stream* stream, uint64_t sequence,
                                     uint64_t thread_count);
  Table get_empty_table() const;

  // Device memory for the descriptor that an executable graph's kernels read. 0 if there is no more.
  uint64_t allocate_descriptor();
  void free_descriptor(uint64_t descriptor) { free_descriptors_.push_back(descriptor); }

 private:
  struct Shared;

  struct TableUse {
    const Stream* stream;
    Id stream_id;
    uint64_t sequence;
  };

  // Tables are immutable, so that a queued kernel sees the buffers as they were at its launch.
  struct TableChunk {
    uint64_t next = 0, begin = 0, end = 0;
    uint64_t device_begin = 0;  // of its mirror in device memory, if it has one
    std::vector<TableUse> uses;
  };

  ProbeMemory(Context& context, Shared& shared) : context_(context), shared_(shared) {}

  bool wait_for_agent_stream();
  code::Bounds* allocate_table(size_t entry_count);
  std::optional<Table> build_table(const BufferMap& buffers, bool is_in_device_memory);

  Context& context_;
  Shared& shared_;
  uint64_t record_counter_ = 0;
  uint32_t taken_count_ = 0;
  uint64_t next_counter_ = 0, counters_end_ = 0;
  std::deque<TableChunk> chunks_;               // the last is being filled
  std::array<std::optional<Table>, 2> tables_;  // of the last chunk: in host and in device memory
  uint64_t table_version_ = 0;
  std::vector<uint64_t> free_descriptors_;
};

}  // namespace cuwarden::agent::sanitize
