// Streams, events and host functions.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

struct CUevent_st {
  unsigned flags = 0;
  Context* context = nullptr;
  StreamPosition position;
  std::atomic<Clock::time_point> time;
  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> captured_tail;
};

namespace {

Stream& get_uncaptured_stream(CUstream handle) {
  Stream& stream = find_stream(handle);
  if (stream.capture) invalidate_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  reject_during_capture();
  return stream;
}

const StreamPosition& get_uncaptured_position(CUevent event) {
  throw_unless(event != nullptr, CUDA_ERROR_INVALID_HANDLE);
  if (event->capture) invalidate_capture(*event->capture, CUDA_ERROR_CAPTURED_EVENT);
  reject_during_capture();
  return event->position;
}

}  // namespace

namespace cuwarden::fake {

Stream& create_stream(Context& context, unsigned flags) {
  context.streams.push_back(new Stream{.context = &context, .flags = flags});
  get_driver().streams.insert(context.streams.back());
  return *context.streams.back();
}

Stream& find_stream(CUstream handle) {
  if (handle == nullptr) handle = per_thread_default_stream ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  auto* stream = reinterpret_cast<Stream*>(handle);
  if (handle == CU_STREAM_LEGACY) stream = get_current_context().streams.front();
  if (handle == CU_STREAM_PER_THREAD) {
    Stream*& thread_stream = get_current_context().per_thread_streams[std::this_thread::get_id()];
    if (thread_stream == nullptr) thread_stream = &create_stream(get_current_context(), CU_STREAM_DEFAULT);
    stream = thread_stream;
  }
  throw_unless(get_driver().streams.contains(stream), CUDA_ERROR_INVALID_HANDLE);
  throw_unless(stream->context->error == CUDA_SUCCESS, stream->context->error);
  return *stream;
}

}  // namespace cuwarden::fake

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return run_in_context([&](Context& context) {
    Stream& created = create_stream(context, flags);
    created.green_context = get_current_green_context();
    *stream = reinterpret_cast<CUstream>(&created);
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  return run_entry_point([&] { get_driver().streams.erase(&find_stream(stream)); });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return run_entry_point([&] {
    const Stream& found = find_stream(stream);
    *context = reinterpret_cast<CUcontext>(found.green_context != nullptr ? found.green_context : found.context);
  });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  return run_entry_point([&] { *green = reinterpret_cast<CUgreenCtx>(find_stream(stream).green_context); });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return run_entry_point([&] { *id = reinterpret_cast<uintptr_t>(&find_stream(stream)); });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return run_entry_point([&] { *flags = find_stream(stream).flags; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return run_entry_point([&] { wait_for_stream(get_uncaptured_stream(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return run_entry_point([&] { query_position(get_uncaptured_stream(stream).get_end_position()); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    if (event->capture) {
      stream.capture = event->capture;
      std::ranges::copy(event->captured_tail, std::back_inserter(stream.captured_tail));
    } else if (stream.capture) {
      if (event->position.stream != nullptr) invalidate_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    } else {
      enqueue_work(stream, {.dependencies = {event->position}});
    }
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return run_entry_point([&] {
    submit_node(find_stream(stream), {CU_GRAPH_NODE_TYPE_HOST, {Work::Engine::host, [=] { function(data); }}});
  });
}

EXPORT CUresult cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned /*mode*/) {
  return cuLaunchHostFunc(stream, function, data);
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void* data, unsigned /*flags*/) {
  return run_entry_point(
      [&] { enqueue_work(find_stream(stream), {Work::Engine::host, [=] { callback(stream, CUDA_SUCCESS, data); }}); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return run_in_context([&](Context& context) { *event = new CUevent_st{.flags = flags, .context = &context}; });
}

CUresult cuEventDestroy(CUevent event) {
  return run_entry_point([&] { throw_unless(event != nullptr, CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    throw_unless(event != nullptr && event->context == stream.context, CUDA_ERROR_INVALID_HANDLE);
    event->capture = stream.capture;
    event->captured_tail = stream.captured_tail;
    if (stream.capture) return;
    enqueue_work(stream, {.run = [event] { event->time = Clock::now(); }});
    event->position = stream.get_end_position();
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned /*flags*/) {
  return cuEventRecord(event, stream);
}

CUresult cuCtxRecordEvent(CUcontext handle, CUevent event) {
  return run_entry_point([&] {
    Context& context = *reinterpret_cast<Context*>(handle);
    throw_unless(event != nullptr && event->context == &context, CUDA_ERROR_INVALID_HANDLE);
    Work join;
    for (Stream* stream : context.streams) {
      if (stream->capture) invalidate_capture(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
      join.dependencies.push_back(stream->get_end_position());
    }
    if (context.join_stream == nullptr) context.join_stream = &create_stream(context, CU_STREAM_NON_BLOCKING);
    enqueue_work(*context.join_stream, std::move(join));
    event->position = context.join_stream->get_end_position();
  });
}

CUresult cuCtxWaitEvent(CUcontext handle, CUevent event) {
  return run_entry_point([&] {
    for (Stream* stream : reinterpret_cast<Context*>(handle)->streams)
      enqueue_work(*stream, {.dependencies = {event->position}});
  });
}

CUresult cuEventQuery(CUevent event) {
  return run_entry_point([&] { query_position(get_uncaptured_position(event)); });
}

CUresult cuEventSynchronize(CUevent event) {
  return run_entry_point([&] {
    const StreamPosition position = get_uncaptured_position(event);
    wait_for_positions(*event->context, {position});
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return run_entry_point([&] {
    for (CUevent event : {start, end}) {
      throw_unless((event->flags & CU_EVENT_DISABLE_TIMING) == 0 && event->position.stream != nullptr,
                   CUDA_ERROR_INVALID_HANDLE);
      query_position(event->position);
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->time.load() - start->time.load()).count();
  });
}

#undef cuEventElapsedTime
EXPORT CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}
