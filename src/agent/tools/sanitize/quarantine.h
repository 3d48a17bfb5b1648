// Pads the driver's allocations, and keeps it from handing out a freed buffer's memory again, which would make a stale
// pointer valid.
//
// The program's frees reach the driver as usual. When an allocation then returns freed memory, the agent holds on to
// that block and asks again. It releases blocks only during the program's frees, which wait for the GPU anyway.
#pragma once

#include "agent/runtime/api_call.h"
#include "agent/tools/sanitize/buffer_map.h"

namespace cuwarden::agent::sanitize {

// These take the state's lock.
CUresult allocate_padded_memory(Call& call, const AllocationRequest& request, const Allocate& next);
void add_recorded_allocation(const trace::Allocation& allocation);
// For `uninit`, after this thread has recorded an allocation of the driver's.
void fill_recorded_allocation(Call& call);
// Returns an error if `address` is a held block, which the program has freed before.
std::optional<CUresult> prepare_free(Call& call, CUdeviceptr address, CUstream handle);
bool release_held_blocks();  // returns whether there were any
// Before the stream or the context is destroyed, which frees no memory of a pool.
void release_stream_blocks(const Stream& stream);
void release_pool_blocks(const Context& context);
// After the context is destroyed.
void drop_held_blocks(const Context& context);

// Drops the freed buffer, and returns true, if `address` in it is valid again through an allocation that the agent does
// not record, such as a module's variable. Needs the state's lock.
bool erase_buffer_if_reused(const Buffer& buffer, uint64_t address);

}  // namespace cuwarden::agent::sanitize
