#include "agent/runtime/streams.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "agent/runtime/tool.h"

namespace cuwarden::agent {
namespace {

constexpr size_t kMaxStreams = std::tuple_size_v<decltype(trace::Header::streams)>;

// Default streams have the same handle in every context, and per-thread ones in every thread.
using StreamKey = std::tuple<CUstream, CUcontext, uint32_t>;

struct StreamRegistry {
  std::mutex mutex;
  std::map<CUcontext, Context*> contexts;
  std::map<StreamKey, Stream*> streams;
  std::deque<Stream> pool;
  std::deque<Stream*> retired;
  Id last_stream_id = 0;
  std::multiset<StreamKey> captures;  // by origin, with the context that was current
  std::shared_mutex handles;
};

auto& stream_registry = make_immortal<StreamRegistry>();

void refresh_cache(StreamCache& cache) {
  if (const uint64_t current = streams_epoch.load(std::memory_order_acquire); cache.epoch != current) cache = {current};
}

void record_device(CUdevice device) {
  auto& contexts = get_process().header.contexts;
  if (static_cast<size_t>(device) >= contexts.size() || contexts[device].id != 0) return;
  trace::Context record{.id = static_cast<Id>(device + 1), .ordinal = device};
  CUuuid uuid{};
  // Under MIG, the unversioned symbol returns the whole GPU's UUID, which keys its history, and _v2 the instance's.
  DriverFunction<"cuDeviceGetUuid", decltype(::cuDeviceGetUuid)>::call(&uuid, device);
  std::memcpy(record.uuid.data(), &uuid, sizeof uuid);
  DRIVER(cuDeviceGetPCIBusId)(record.pci.chars.data(), record.pci.chars.size(), device);
  DRIVER(cuDeviceGetName)(record.name.chars.data(), record.name.chars.size(), device);
  DRIVER(cuDeviceTotalMem)(&record.total_memory, device);
  record.watchdog = query_device_attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, device) != 0;
  contexts[device] = record;
  notify_monitor();
}

// Null if it is not active.
CUcontext get_primary_handle(CUdevice device) {
  CUcontext primary = nullptr;
  if (has_primary_context(device) && DRIVER(cuDevicePrimaryCtxRetain)(&primary, device) == CUDA_SUCCESS) {
    DRIVER(cuDevicePrimaryCtxRelease)(device);
  }
  return primary;
}

// Requires `stream_registry.mutex`.
Context* find_or_register_context(CUcontext handle) {
  if (handle == nullptr) return nullptr;
  if (const auto known = stream_registry.contexts.find(handle); known != stream_registry.contexts.end())
    return known->second;
  const ScopedContext current(handle);
  const ScopedRelaxedCaptureMode relaxed;
  CUdevice device = 0;
  CUstream agent_stream = nullptr;
  if (DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS ||
      DRIVER(cuStreamCreate)(&agent_stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) {
    return nullptr;
  }
  record_device(device);
  static std::once_flag once;
  std::call_once(once, [] { std::atexit(get_process().exit_handler); });
  CUcontext primary = get_primary_handle(device);
  auto* context = new Context{handle, device, static_cast<Id>(device + 1), handle == primary, agent_stream};
  CUgreenCtx green = nullptr;
  if (!context->primary && DRIVER(cuStreamGetGreenCtx)(agent_stream, &green) == CUDA_SUCCESS && green != nullptr) {
    context->parent = find_or_register_context(primary);
  }
  if (context->parent != nullptr) {
    const std::lock_guard lock(context->parent->mutex);
    context->parent->green_contexts.push_back(context);
  } else if (get_process().header.dump != trace::DumpState::disabled) {
    context->fault_flag.attach_to_context();
  }
  context->watchdog = query_device_attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, device) != 0;
  // With few hardware queues, the agent's stream shares one with the program's.
  const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  context->fence_in_stream = queues != nullptr && std::strtol(queues, nullptr, 10) < 4;
  ToolSet::get_registered_tools().notify_tools(&Tool::on_context_create, *context);
  return stream_registry.contexts[handle] = context;
}

// A retired stream may still have work queued, so its slot is kept for as long as there are others.
Stream* allocate_stream() {
  if (stream_registry.pool.size() < kMaxStreams) {
    Stream& stream = stream_registry.pool.emplace_back();
    stream.slot = &get_process().header.streams[stream_registry.pool.size() - 1];
    return &stream;
  }
  if (stream_registry.retired.empty()) return nullptr;
  Stream* stream = stream_registry.retired.front();
  stream_registry.retired.pop_front();
  stream->context->remove_stream(*stream);
  return stream;
}

Stream* register_stream(const StreamKey& key, Context* context) {
  const auto [handle, default_stream_context, owner] = key;
  unsigned flags = 0;
  if (!is_default_stream(handle)) {
    CUcontext stream_context = nullptr;
    if (DRIVER(cuStreamGetCtx)(handle, &stream_context) != CUDA_SUCCESS) return nullptr;
    DRIVER(cuStreamGetFlags)(handle, &flags);
    context = find_context(stream_context);
  }
  if (context == nullptr) return nullptr;

  const std::lock_guard lock(stream_registry.mutex);
  if (const auto known = stream_registry.streams.find(key); known != stream_registry.streams.end())
    return known->second;
  Stream* stream = allocate_stream();
  if (stream == nullptr) {
    context->has_untracked_streams = true;
    return nullptr;
  }
  stream->context = context;
  stream->handle = handle;
  stream->owner = owner;
  stream->blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
  stream->unconfirmed_launch = context->get_root().awaited_launch.load();
  stream->fenced_launch = 0;
  stream->signals_other_context = false;
  stream->slot->context = context->id;
  stream->slot->handle = to_address(handle);
  stream->slot->completed = stream->slot->queued = 0;
  stream->slot->id = ++stream_registry.last_stream_id;
  stream->alive = true;
  if (handle == CU_STREAM_LEGACY) context->legacy = stream;
  const std::lock_guard context_lock(context->mutex);
  context->streams.push_back(stream);
  return stream_registry.streams[key] = stream;
}

// Only its own thread can name a per-thread stream.
uint32_t get_owner_tid(CUstream handle, uint32_t tid) { return handle == CU_STREAM_PER_THREAD ? tid : 0; }

void remove_captures(const auto& select) {
  const std::lock_guard lock(stream_registry.mutex);
  std::erase_if(stream_registry.captures, select);
  has_open_capture = !stream_registry.captures.empty();
}

void mark_stream_retired(Stream& stream) {
  stream.alive = false;
  stream.slot->running = false;
  stream_registry.retired.push_back(&stream);
  ++streams_epoch;
}

void retire_streams(const auto& select) {
  const std::scoped_lock lock(stream_registry.handles, stream_registry.mutex);
  std::erase_if(stream_registry.streams, [&](const auto& entry) {
    if (!select(*entry.second)) return false;
    mark_stream_retired(*entry.second);
    return true;
  });
}

}  // namespace

CUevent Context::take_event() {
  CUevent event = nullptr;
  if (const std::lock_guard lock(mutex); !spare_events.empty()) {
    event = spare_events.back();
    spare_events.pop_back();
    return event;
  }
  const ScopedContext current(handle);
  DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING);
  return event;
}

void Context::remove_stream(Stream& stream) {
  const std::lock_guard progress_lock(stream.progress_mutex);
  const std::lock_guard lock(mutex);
  if (stream.alive || std::erase(streams, &stream) == 0) return;
  for (const ProgressEvent& progress_event : std::exchange(stream.progress_events, {}))
    spare_events.push_back(progress_event.event);
}

void Context::return_event(CUevent event) {
  const std::lock_guard lock(mutex);
  spare_events.push_back(event);
}

Context* find_context(CUcontext handle) {
  const std::lock_guard lock(stream_registry.mutex);
  return find_or_register_context(handle);
}

Context* get_current_context(StreamCache& cache) {
  CUcontext handle = nullptr;
  DRIVER(cuCtxGetCurrent)(&handle);
  refresh_cache(cache);
  if (cache.context == nullptr || cache.context->handle != handle) cache.context = find_context(handle);
  return cache.context;
}

std::vector<Context*> list_contexts() {
  std::vector<Context*> contexts;
  const std::lock_guard lock(stream_registry.mutex);
  contexts.reserve(stream_registry.contexts.size());
  for (const auto& [handle, context] : stream_registry.contexts) contexts.push_back(context);
  return contexts;
}

std::vector<Stream*> list_streams(Context& context) {
  std::vector<Stream*> streams;
  context.for_each_stream([&](Stream& stream) { streams.push_back(&stream); });
  return streams;
}

Stream* look_up_stream(StreamCache& cache, CUstream handle, uint32_t tid) {
  refresh_cache(cache);
  Context* context = is_default_stream(handle) ? get_current_context(cache) : nullptr;
  if (is_default_stream(handle) && context == nullptr) return nullptr;
  CUcontext default_stream_context = context != nullptr ? context->handle : nullptr;
  Stream*& cached = cache.get_entry(handle, default_stream_context);
  const StreamKey key{handle, default_stream_context, get_owner_tid(handle, tid)};
  if (const std::lock_guard lock(stream_registry.mutex); stream_registry.streams.contains(key))
    return cached = stream_registry.streams[key];
  return cached = register_stream(key, context);
}

std::shared_lock<std::shared_mutex> lock_handles() { return std::shared_lock(stream_registry.handles); }

void retire_stream(CUstream handle) {
  if (is_default_stream(handle)) return;
  const std::scoped_lock lock(stream_registry.handles, stream_registry.mutex);
  if (const auto entry = stream_registry.streams.extract({handle, nullptr, 0})) mark_stream_retired(*entry.mapped());
}

void retire_thread_streams(uint32_t tid) {
  retire_streams([&](const Stream& stream) { return stream.owner == tid; });
  remove_captures([&](const StreamKey& origin) { return std::get<uint32_t>(origin) == tid; });
}

void set_context_usable(Context& context, bool usable) {
  const std::lock_guard lock(stream_registry.handles);
  context.destroyer_count += usable ? -1 : 1;
  context.usable = context.destroyer_count == 0;
}

void retire_context(Context& context) {
  retire_streams([&](const Stream& stream) { return stream.context == &context; });
  remove_captures([&](const StreamKey& origin) { return std::get<CUcontext>(origin) == context.handle; });
  context.is_destroyed = true;
  if (context.parent != nullptr) {
    const std::lock_guard lock(context.parent->mutex);
    std::erase(context.parent->green_contexts, &context);
  }
  const std::lock_guard lock(stream_registry.mutex);
  stream_registry.contexts.erase(context.handle);
  ++streams_epoch;
}

void begin_capture(CUstream origin, uint32_t tid) {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent)(&context);
  const std::scoped_lock lock(stream_registry.handles, stream_registry.mutex);
  stream_registry.captures.emplace(origin, context, get_owner_tid(origin, tid));
  has_open_capture = true;
}

void end_capture(CUstream origin, uint32_t tid) {
  bool found = false;  // a second capture on the same stream is one that the driver is rejecting
  remove_captures([&](const StreamKey& key) {
    return std::get<CUstream>(key) == origin && std::get<uint32_t>(key) == get_owner_tid(origin, tid) &&
           !std::exchange(found, true);
  });
}

}  // namespace cuwarden::agent
