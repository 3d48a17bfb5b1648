// With dumps enabled, a kernel whose last store faults seems to finish: after about 5 ms waits, queries, events and
// copies all succeed, and the dump begins 50 ms later. A memory barrier queued in that gap, on any stream of the
// context, does not pass until the dump is written. So a success is returned only once such a barrier has passed. Until
// then the launch is unconfirmed.
//
// A barrier costs 6 us, and is skipped when the last kernel was launched too recently to have gone through that delay.
// Earlier kernels need none, since the kernel behind them acts as one.
//
// The barrier normally follows the wait, on the agent's own stream. Where that stream is slow, because it shares a
// hardware queue or the GPU is time-sliced, the context changes to fences (fence.h) in the program's streams, ahead of
// each wait or event. A wait that is expected to be long has a fence ahead of it too, where the kernel hides its cost.
//
// A query blocks for its barrier as a wait does. The program may already know that the work is complete, so
// CUDA_ERROR_NOT_READY would be a result that the driver cannot return.
#pragma once

#include "agent/runtime/streams.h"

namespace cuwarden::agent {

inline constexpr uint64_t kFaultFreeLaunchAge = 400 * kMicrosecond;  // a twelfth of the shortest delay measured
inline constexpr uint64_t kMaxDumpDelay = 20 * kSecond;

inline constexpr uint64_t kUnknownLaunch = 1;

// The earlier of two launch times, where 0 is none.
inline uint64_t select_earlier_launch(uint64_t a, uint64_t b) { return a == 0 || (b != 0 && b < a) ? b : a; }

// The oldest unconfirmed launch that a wait for this stream, or for the whole context, depends on.
uint64_t get_oldest_unconfirmed_launch(Stream& stream);
uint64_t get_oldest_unconfirmed_launch(Context& context);

// As get_oldest_unconfirmed_launch(), for work that is yet to be queued: a launch ahead of the stream's last fence does
// not count.
uint64_t get_unfenced_launch(Stream& stream);

// Call after the driver reported that the work up to `launch` is complete. Call::finalize_result() delivers any fault.
CUresult wait_for_fault_barrier(Context& context, uint64_t launch, uint64_t start = read_monotonic_clock());

// Call before `context` is destroyed. Waits for a fault in its unconfirmed work to appear, and for its dump to finish.
void wait_for_pending_faults(Context& context);

}  // namespace cuwarden::agent
