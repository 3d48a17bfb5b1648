// Stream capture, and the calls that it forbids.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_thread_restricted(const Capture& capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  return capture.thread == std::this_thread::get_id() ||
         (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

}  // namespace

namespace cuwarden::fake {

void invalidate_capture(Capture& capture, CUresult error) {
  capture.is_invalidated = true;
  throw error;
}

void reject_during_capture(bool ignore_modes) {
  for (const auto& capture : get_driver().captures) {
    if (ignore_modes || is_thread_restricted(*capture))
      invalidate_capture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

void submit_node(Stream& stream, Node node) {
  if (!stream.capture) return enqueue_work(stream, std::move(node.work));
  throw_unless(!stream.capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  stream.capture->graph->nodes.push_back(new Node(std::move(node)));
  stream.captured_tail = {reinterpret_cast<CUgraphNode>(stream.capture->graph->nodes.back())};
}

}  // namespace cuwarden::fake

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return run_entry_point([&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    throw_unless(&stream != stream.context->streams.front(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    throw_unless(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = std::make_shared<Capture>(Capture{new Graph, &stream, mode, std::this_thread::get_id()});
    get_driver().captures.insert(stream.capture);
  });
}

EXPORT CUresult cuStreamBeginRecaptureToGraph(CUstream handle, CUstreamCaptureMode mode, CUgraph /*graph*/,
                                              void* /*callback*/, void* /*data*/) {
  return cuStreamBeginCapture(handle, mode);
}

// The agent has no hook for this name, which simulates an entry point of a future driver.
EXPORT CUresult cuStreamBeginCaptureOfNewKind(CUstream handle, CUstreamCaptureMode mode) {
  return cuStreamBeginCapture(handle, mode);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return run_entry_point([&] {
    const std::shared_ptr<Capture> capture = find_stream(handle).capture;
    throw_unless(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    throw_unless(capture->origin == &find_stream(handle), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    get_driver().captures.erase(capture);
    for (Stream* stream : get_driver().streams) {
      if (stream->capture != capture) continue;
      stream->capture = nullptr;
      stream->captured_tail.clear();
    }
    set_output(graph, capture->is_invalidated ? nullptr : reinterpret_cast<CUgraph>(capture->graph));
    throw_unless(!capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** tail, const CUgraphEdgeData** edges, size_t* count) {
  return run_entry_point([&] {
    const Stream& stream = find_stream(handle);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream.capture) {
      const auto blocks_legacy = [](const Stream* other) { return other->capture && other->flags == 0; };
      const auto& streams = stream.context->streams;
      throw_unless(&stream != streams.front() || std::ranges::none_of(streams, blocks_legacy),
                   CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      return;
    }
    *status = stream.capture->is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    set_output(id, reinterpret_cast<uintptr_t>(stream.capture->graph));
    set_output(graph, reinterpret_cast<CUgraph>(stream.capture->graph));
    set_output(tail, stream.captured_tail.data());
    set_output(edges, nullptr);
    set_output(count, stream.captured_tail.size());
  });
}

EXPORT CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                          CUgraph* graph, const CUgraphNode** tail, size_t* count) {
  return cuStreamGetCaptureInfo(stream, status, id, graph, tail, nullptr, count);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}
