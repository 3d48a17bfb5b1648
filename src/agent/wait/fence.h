// A fence permanently blocks the work that is queued behind it, if a kernel ahead of it has faulted. It is two stream
// memory operations: a barrier, which does not pass until the dump is written (fault_barrier.h), and a wait for the
// context's fault flag to be 0, which it no longer is by then. So nothing behind a fence runs in the 3 ms after the
// dump either.
//
// A fence precedes all work, other than kernels, whose effect is observable without a hooked call.
#pragma once

#include <span>

#include "agent/runtime/streams.h"

namespace cuwarden::agent {

class FenceOperations {
 public:
  explicit FenceOperations(const Context& context);
  std::span<CUstreamBatchMemOpParams> get_operations() { return {operations_.data(), count_}; }

 private:
  std::array<CUstreamBatchMemOpParams, 2> operations_;
  size_t count_;  // 1 if the context has no fault flag
};

// The barrier alone, for the agent's own streams.
void queue_barrier(CUstream handle);

void queue_fence(const Context& context, CUstream handle);

// Queues a fence, unless no unconfirmed launch lies ahead of the stream's end. Accepts null.
void fence_stream(Stream* stream);

// The same for each of its streams that this thread can name. Accepts null.
void fence_context(Context* context);

// The same as fence_stream(), if `destination` is observable.
void fence_before_write(Stream* stream, uint64_t destination);

// Whether the host, another process, or another context than `writer` can read memory at `address` directly.
bool is_memory_observable(uint64_t address, const Context& writer);

}  // namespace cuwarden::agent
