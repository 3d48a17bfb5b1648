// Executes queued work. Each busy stream has a thread, and the context's phase determines which work can run.
#include <pthread.h>

#include "fakes/driver/driver.h"

namespace cuwarden::fake {
namespace {

bool can_run_work(const Context& context, const Work& work) {
  switch (context.phase) {
    case Phase::healthy: return true;
    case Phase::fault_pending: return work.engine != Work::Engine::compute;
    case Phase::running_queued_work: return work.engine != Work::Engine::host;
    default: return false;
  }
}

void execute_work(Context& context, const Work& work) {
  std::optional<Fault> fault;
  get_driver().lock.unlock();
  try {
    if (work.run) work.run();
  } catch (const Fault& thrown) {
    fault = thrown;
  }
  get_driver().lock.lock();
  if (fault) raise_fault(context, *fault);
  // Work that was running when the GPU stopped remains incomplete.
  get_driver().state_changed.wait(get_driver().lock,
                                  [&] { return context.error != CUDA_SUCCESS || can_run_work(context, {}); });
}

void process_queue(Stream& stream) {
  const std::lock_guard guard(get_driver().lock);
  Context& context = *stream.context;
  while (get_driver().state_changed.wait_for(get_driver().lock, std::chrono::milliseconds(100),
                                             [&] { return !stream.queue.empty(); })) {
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    get_driver().state_changed.wait(get_driver().lock, [&] {
      return context.error != CUDA_SUCCESS ||
             (can_run_work(context, work) && std::ranges::all_of(work.dependencies, &StreamPosition::is_reached));
    });
    if (context.error == CUDA_SUCCESS) execute_work(context, work);
    ++stream.completed_count;
    get_driver().state_changed.notify_all();
  }
  stream.has_thread = false;
}

// The legacy stream and the blocking streams wait for each other.
std::vector<StreamPosition> list_implicit_dependencies(Stream& stream) {
  std::vector<StreamPosition> positions;
  Stream* legacy = stream.context->streams.front();
  for (Stream* other : stream.context->streams) {
    if (other == &stream || (other != legacy && &stream != legacy)) continue;
    if (((other->flags | stream.flags) & CU_STREAM_NON_BLOCKING) != 0) continue;
    if (other->capture) invalidate_capture(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!other->get_end_position().is_reached()) positions.push_back(other->get_end_position());
  }
  return positions;
}

bool is_reported_complete(const StreamPosition& position) {
  return position.is_reached() || position.stream->context->phase >= Phase::dumped;
}

}  // namespace

void detach_driver_thread(std::thread thread) {
  pthread_setname_np(thread.native_handle(), "cuda-EvtHandlr");
  thread.detach();
}

bool StreamPosition::is_reached() const { return stream == nullptr || stream->completed_count >= position; }

void enqueue_work(Stream& stream, Work work) {
  std::ranges::copy(list_implicit_dependencies(stream), std::back_inserter(work.dependencies));
  // The real queue is also bounded, and a launch into a full queue blocks.
  get_driver().state_changed.wait(get_driver().lock, [&] { return stream.queue.size() < 1024; });
  stream.queue.push_back(std::move(work));
  ++stream.enqueued_count;
  if (!std::exchange(stream.has_thread, true)) detach_driver_thread(std::thread(process_queue, std::ref(stream)));
  get_driver().state_changed.notify_all();
}

void wait_for_positions(Context& context, const std::vector<StreamPosition>& positions) {
  get_driver().state_changed.wait(get_driver().lock, [&] {
    return context.error != CUDA_SUCCESS || std::ranges::all_of(positions, is_reported_complete);
  });
  throw_unless(context.error == CUDA_SUCCESS, context.error);
}

void wait_for_stream(Stream& stream) {
  std::vector<StreamPosition> positions = list_implicit_dependencies(stream);
  positions.push_back(stream.get_end_position());
  wait_for_positions(*stream.context, positions);
}

void wait_for_context(Context& context) {
  std::vector<StreamPosition> positions;
  std::ranges::transform(context.streams, std::back_inserter(positions), &Stream::get_end_position);
  wait_for_positions(context, positions);
}

void query_position(const StreamPosition& position) {
  if (position.stream != nullptr)
    throw_unless(position.stream->context->error == CUDA_SUCCESS, position.stream->context->error);
  throw_unless(is_reported_complete(position), CUDA_ERROR_NOT_READY);
}

bool Launch::run_for(std::chrono::nanoseconds duration) const {
  const std::lock_guard guard(get_driver().lock);
  return !get_driver().state_changed.wait_for(get_driver().lock,
                                              std::min<Clock::duration>(duration, std::chrono::seconds(15)),
                                              [&] { return context->error != CUDA_SUCCESS; });
}

}  // namespace cuwarden::fake
