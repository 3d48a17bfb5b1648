#include "agent/tools/sanitize/pattern_fill.h"

#include <set>

#include "agent/tools/sanitize/state.h"
#include "trace/mpi_environment.h"

namespace cuwarden::agent::sanitize {
namespace {

constexpr uint64_t kFillTimeout = kSecond;

// The latest fill of one stream. Waiting for it orders work only after earlier calls, as a shared hardware queue does.
struct QueuedFill {
  CUevent event = nullptr;
  std::set<Id> ordered_streams;
};

// Under the state's lock. The stream is null for the agent's own.
auto& queued_fills = make_immortal<std::map<std::pair<const Context*, const Stream*>, QueuedFill>>();

bool order_streams_after_fill(Context& context, const Stream* stream, CUstream handle) {
  std::unique_lock lock(get_state().mutex);
  QueuedFill& fill = queued_fills[{&context, stream}];
  if (fill.event == nullptr) fill.event = context.take_event();
  CUevent event = fill.event;
  lock.unlock();
  if (DRIVER(cuEventRecord)(event, handle) != CUDA_SUCCESS) return false;
  lock.lock();
  fill.ordered_streams = {stream != nullptr ? stream->get_id() : 0};
  return true;
}

bool is_agent_fill_blocked(const Context& context) {
  const std::lock_guard lock(get_state().mutex);
  const auto found = queued_fills.find({&context, nullptr});
  return found != queued_fills.end() && DRIVER(cuEventQuery)(found->second.event) == CUDA_ERROR_NOT_READY;
}

bool queue_fill(Context& context, Stream* stream, uint64_t address, uint64_t size, FillOrder order, uint32_t word) {
  // MPI may let a network card or a peer write the buffer at once, which no event can delay.
  static const bool is_mpi_rank = trace::is_mpi_rank();
  if (is_mpi_rank && order == FillOrder::all_streams) {
    if (stream == nullptr || is_any_capture_open() || DRIVER(cuStreamQuery)(stream->handle) != CUDA_SUCCESS)
      return false;
    order = FillOrder::synchronous;
  }
  const bool is_synchronous = order == FillOrder::synchronous;
  if (is_synchronous ? is_agent_fill_blocked(context) : stream == nullptr || is_any_capture_open()) return false;
  CUstream handle = is_synchronous ? context.agent_stream : stream->handle;
  if (DRIVER(cuMemsetD32Async)(address, word, size / sizeof word, handle) != CUDA_SUCCESS) return false;
  if (order == FillOrder::own_stream ||
      (is_synchronous && poll_agent_stream(context, kFillTimeout) != CUDA_ERROR_NOT_READY))
    return true;
  if (!order_streams_after_fill(context, is_synchronous ? nullptr : stream, handle))
    DRIVER(cuStreamSynchronize)(handle);
  return true;
}

}  // namespace

void fill_new_buffer(Context& context, Stream* stream, uint64_t address, uint64_t size, FillOrder order,
                     uint32_t word) {
  const ScopedContext current(context.handle);
  const ScopedRelaxedCaptureMode relaxed;
  if (!queue_fill(context, stream, address, size, order, word)) return count_unfilled_buffer();
  const std::lock_guard lock(get_state().mutex);
  ++get_counters().filled_buffers;
}

void count_unfilled_buffer() {
  const std::lock_guard lock(get_state().mutex);
  ++get_counters().unfilled_buffers;
}

void wait_for_fills(const Stream* stream) {
  std::vector<CUevent> events;
  std::unique_lock lock(get_state().mutex);
  for (const auto& [key, fill] : queued_fills) {
    if (stream == nullptr || !fill.ordered_streams.contains(stream->get_id())) events.push_back(fill.event);
  }
  if (events.empty()) return;
  if (stream == nullptr) {
    lock.unlock();
    for (CUevent event : events) DRIVER(cuEventSynchronize)(event);
    return;
  }
  // Under the lock, so that no other thread queues work on the stream in between.
  const ScopedContext current(stream->context->handle);
  for (CUevent event : events) DRIVER(cuStreamWaitEvent)(stream->handle, event, 0);
  for (auto& [key, fill] : queued_fills) fill.ordered_streams.insert(stream->get_id());
}

void drop_fills(const Context& context) {
  const std::lock_guard lock(get_state().mutex);
  std::erase_if(queued_fills, [&](const auto& entry) { return entry.first.first == &context; });
}

}  // namespace cuwarden::agent::sanitize
