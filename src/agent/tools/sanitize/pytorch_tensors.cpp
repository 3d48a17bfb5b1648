#include "agent/tools/sanitize/pytorch_tensors.h"

#include "agent/record/tensor_events.h"
#include "agent/record/vtable.h"
#include "agent/runtime/allocator.h"
#include "agent/runtime/api_call.h"
#include "agent/runtime/python_stack.h"
#include "agent/tools/sanitize/pattern_fill.h"
#include "agent/tools/sanitize/sampler.h"
#include "agent/tools/sanitize/state.h"
#include "core/round_up.h"

namespace cuwarden::agent::sanitize {
namespace {

constexpr size_t kTensorPadding = 64;
constexpr size_t kTensorAlignment = 512;

// c10::DataPtr. The destructor makes it pass through memory, as that does.
struct DataPointer {
  std::array<void*, 4> opaque;
  ~DataPointer() {}  // NOLINT(modernize-use-equals-default)
};

DataPointer (*allocate_unpadded_tensor)(void* allocator, size_t size) = nullptr;
thread_local size_t requested_size = 0;  // of the tensor that this thread is allocating, before padding
std::atomic<bool> is_tracking = false;

// PyTorch's exceptions pass through here, so it has nothing to clean up.
DataPointer allocate_padded_tensor(void* allocator, size_t size) {
  const bool is_padded = size != 0 && size >> 40 == 0;
  requested_size = is_padded ? size : 0;
  return allocate_unpadded_tensor(allocator, is_padded ? size + kTensorPadding : size);
}

// Null if the default stream is not that of the tensor's GPU, as before the thread's first CUDA call.
Stream* find_tensor_stream(Thread& thread, const TensorEvent& event) {
  if (is_any_capture_open()) return nullptr;
  Stream* stream = find_stream(
      thread.streams, event.stream != nullptr ? static_cast<CUstream>(event.stream) : CU_STREAM_LEGACY, thread.tid);
  return stream != nullptr && stream->context->device == event.device ? stream : nullptr;
}

// make_graphed_callables() runs backward passes on empty gradients, and discards their results.
bool is_warmup_input(Id stack) {
  static auto& is_warmup_stack = make_immortal<std::unordered_map<Id, bool>>();
  const std::lock_guard lock(get_state().mutex);
  const auto [position, is_new] = is_warmup_stack.try_emplace(stack);
  if (!is_new) return position->second;
  const PythonStack python;
  return position->second =
             !python.get_frames().empty() && python.get_frames()[0].get_file_name().ends_with("/torch/cuda/graphs.py");
}

void handle_tensor_event(const TensorEvent& event) noexcept try {
  Thread* thread = get_current_thread();
  if (thread == nullptr || (event.action != TensorEvent::kAllocation && event.action != TensorEvent::kFreeRequest))
    return;
  const bool is_sampled = should_sample_allocation(event.size);
  const Id stack = is_sampled ? record_stack(thread->stacks.find_stack(__builtin_frame_address(0), 0)) : 0;
  const uint64_t time = thread->clock.read_time();
  trace::Allocation tensor{.address = event.address, .kind = trace::MemoryKind::tensor};
  if (event.action == TensorEvent::kFreeRequest) {
    tensor.freed_time = time, tensor.freed_stack = stack;
    const std::lock_guard lock(get_state().mutex);
    return get_state().buffers.free_buffer(tensor);
  }
  const size_t unpadded_size = std::exchange(requested_size, 0);
  tensor.size = unpadded_size != 0 && unpadded_size + kTensorPadding == event.size ? unpadded_size : event.size;
  tensor.allocated_time = time, tensor.allocated_stack = stack;
  std::unique_lock lock(get_state().mutex);
  get_state().buffers.defer_tensor(
      {tensor, round_up(event.size, kTensorAlignment) - tensor.size, event.is_in_private_pool()});
  if (is_sampled) get_state().buffers.add_deferred_tensors();
  lock.unlock();
  if (!get_process().settings.sanitize.uninit) return;
  // A graph's replay may be using a private pool.
  Stream* stream = is_sampled && !event.is_in_private_pool() ? find_tensor_stream(*thread, event) : nullptr;
  if (stream == nullptr) return count_unfilled_buffer();
  fill_new_buffer(*stream->context, stream, tensor.address, tensor.size, FillOrder::all_streams,
                  is_warmup_input(stack) ? 0 : kUninitializedWord);
} catch (const std::bad_alloc&) {
  record_internal_error();
}

void pad_tensors(void* allocator) {
  const Override allocation{"_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator8allocateEm",
                            static_cast<void*>(&allocate_unpadded_tensor),
                            reinterpret_cast<void*>(allocate_padded_tensor)};
  if (void** table = build_overridden_vtable(allocator, std::span(&allocation, 1)))
    std::atomic_ref(*static_cast<void***>(allocator)) = table;
}

}  // namespace

bool track_pytorch_tensors() {
  // --guard gives each tensor an allocation of its own.
  if (is_tracking || tool_allocator != nullptr) return is_tracking;
  // A failed search is slow, so it backs off exponentially.
  static std::atomic<uint64_t> call_count = 0;
  static std::mutex mutex;
  if (const uint64_t count = ++call_count; count > 64 && !std::has_single_bit(count)) return false;
  const std::unique_lock lock(mutex, std::try_to_lock);
  void* allocator = lock && !is_tracking ? find_pytorch_allocator() : nullptr;
  if (attach_tensor_listener(allocator, handle_tensor_event)) {
    pad_tensors(allocator);
    is_tracking = true;
  }
  return is_tracking;
}

}  // namespace cuwarden::agent::sanitize
