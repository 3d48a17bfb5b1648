// Fills new device memory with the pattern that the probes of `uninit` look for. Call these without the state's lock.
#pragma once

#include "agent/runtime/streams.h"
#include "core/fill_pattern.h"

namespace cuwarden::agent::sanitize {

enum class FillOrder {
  synchronous,  // the buffer is ready for any stream or process
  own_stream,   // CUDA requires that its use follows its allocation's stream
  all_streams,  // a framework's user may write it on another stream at once, so later work on each waits for the fill
};

// `stream` is that of the allocation, or null. Counts the buffer as filled or not. Leave out its padding, where the
// pattern would turn a harmless overrun into a wild index.
void fill_new_buffer(Context& context, Stream* stream, uint64_t address, uint64_t size, FillOrder order,
                     uint32_t word = kUninitializedWord);
void count_unfilled_buffer();

// Call before an operation is queued on `stream`, which is null if untracked.
void wait_for_fills(const Stream* stream);
void drop_fills(const Context& context);

}  // namespace cuwarden::agent::sanitize
