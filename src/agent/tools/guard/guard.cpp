#include "agent/tools/guard/guard.h"

#include <cstring>

#include "agent/runtime/api_call.h"
#include "agent/tools/guard/allocation_table.h"
#include "agent/tools/guard/exit_barrier_pass.h"
#include "agent/tools/guard/guard_allocator.h"
#include "agent/tools/guard/ipc.h"
#include "agent/tools/guard/pools.h"
#include "agent/tools/guard/pytorch_allocator.h"

namespace cuwarden::agent::guard {
namespace {

constexpr uint64_t kUnmapTimeout = 100 * kMillisecond;

// A freed buffer that is passed to a kernel is unmapped first, if its streams allow, so that the access faults.
void unmap_freed_arguments(const Kernel& kernel, Arguments passed) {
  Arguments::Buffer buffer;
  const Bytes arguments = passed.pack_bytes(buffer);
  const auto has_freed_argument = [&](const Heap& heap) {
    return std::ranges::any_of(kernel.parameters, [&](const Parameter& parameter) {
      uint64_t pointer = 0;
      if (parameter.size != sizeof pointer || parameter.offset + sizeof pointer > arguments.size()) return false;
      std::memcpy(&pointer, &arguments[parameter.offset], sizeof pointer);
      return heap.is_pending_unmap(pointer);
    });
  };
  const std::lock_guard lock(get_allocation_table().mutex);
  if (std::ranges::none_of(get_allocation_table().heaps,
                           [&](const auto& entry) { return has_freed_argument(*entry.second); })) {
    set_unmap_pending(std::ranges::any_of(get_allocation_table().heaps,
                                          [](auto& entry) { return entry.second->has_pending_unmap(); }));
    return;
  }
  const uint64_t deadline = read_monotonic_clock() + kUnmapTimeout;
  get_allocation_table().for_each_heap([&](Heap& heap) {
    while (has_freed_argument(heap) && read_monotonic_clock() < deadline) heap.unmap_completed_regions();
  });
}

void maintain_heaps(uint64_t time, bool is_unmap_pending) {
  static std::atomic<uint64_t> next_maintenance_time = 0;
  last_wait_time.store(time, std::memory_order_relaxed);
  if ((time < next_maintenance_time && !is_unmap_pending && !get_allocation_table().has_surplus) ||
      !are_context_errors_resolved())
    return;
  const std::unique_lock lock(get_allocation_table().mutex, std::try_to_lock);
  if (!lock) return;
  bool busy = false;
  bool has_surplus = false;
  get_allocation_table().for_each_heap([&](Heap& heap) {
    heap.unmap_completed_regions();
    if (heap.has_large_surplus()) heap.release_surplus(get_release_threshold(heap.context.device));
    has_surplus |= heap.has_large_surplus();
    busy |= heap.check_some_canaries(time);
  });
  get_allocation_table().has_surplus.store(has_surplus, std::memory_order_relaxed);
  next_maintenance_time = busy ? 0 : time + kMillisecond;
}

void detach_heaps_from_stream(const Stream& stream) {
  const std::lock_guard lock(get_allocation_table().mutex);
  get_allocation_table().for_each_heap([&](Heap& heap) { heap.detach_stream(stream); });
}

void close_heap(Context& context) {
  const std::lock_guard lock(get_allocation_table().mutex);
  if (const auto found = get_allocation_table().heaps.find(&context); found != get_allocation_table().heaps.end())
    found->second->closing = true;
  if (!are_context_errors_resolved()) return;
  get_allocation_table().for_each_heap([&](Heap& heap) {
    if (&heap.context == &context) heap.check_all_canaries();
  });
}

void destroy_heap(Context& context, Id stack) {
  const std::lock_guard lock(get_allocation_table().mutex);
  const auto found = get_allocation_table().heaps.find(&context);
  if (found == get_allocation_table().heaps.end()) return;
  // Its pool buffers, and their slots, outlive the context.
  Heap* heap = found->second.release();
  get_allocation_table().heaps.erase(found);
  if (context.error != CUDA_SUCCESS) return;
  std::vector<Slot*> freed_slots;
  get_allocation_table().live.for_each([&](Slot* slot) {
    if (slot->block->heap == heap && slot->buffer.kind != trace::MemoryKind::pool) freed_slots.push_back(slot);
  });
  for (Slot* slot : freed_slots) get_allocation_table().free_slot(*slot, stack, read_timestamp());
  heap->release_unused_regions();
}

class GuardTool final : public Tool {
 public:
  void configure(const trace::Settings& settings) override {
    is_enabled_ = settings.guard != trace::Guard::off;
    if (!is_enabled_) return;
    tool_allocator = &allocator_;
    for (const ToolDomain domain : {ToolDomain::waits, ToolDomain::allocations, ToolDomain::module_loads}) {
      set_subscribed(domain, true);
    }
  }

  void on_start() override {
    if (is_enabled_) guard_tensors();
  }
  void before_context_destroy(Context& context) override {
    if (is_enabled_) close_heap(context);
  }
  void after_context_destroy(Context& context, Call& call) override {
    if (is_enabled_) destroy_heap(context, call.get_stack_id());
  }
  void before_stream_destroy(const Stream& stream) override {
    if (is_enabled_) detach_heaps_from_stream(stream);
  }

  std::optional<CUresult> open_ipc_handle(Call& call, CUdeviceptr& address, const CUipcMemHandle& handle) override {
    return import_buffer(call, address, handle);
  }
  std::optional<CUresult> close_ipc_handle(Call& call, CUdeviceptr address) override {
    return is_guarded_address(address) ? close_import(call, address) : std::nullopt;
  }

  void before_launch(const Kernel& kernel, const Arguments& arguments) override {
    unmap_freed_arguments(kernel, arguments);
  }
  void after_wait(Call& call) override {
    maintain_heaps(call.thread.clock.read_time(), is_subscribed(ToolDomain::operations));
  }
  void after_allocation(Call& call, trace::MemoryKind kind) override {
    if (kind == trace::MemoryKind::managed || kind == trace::MemoryKind::mapped) count_unsupported_allocation(call);
  }
  CUresult load_module(Bytes image, const JitOptions& options, const LoadImage& next) override {
    return load_with_exit_barriers(image, options, next);
  }

 private:
  GuardAllocator allocator_;
  bool is_enabled_ = false;
};

}  // namespace

Tool& get_tool() {
  static constinit GuardTool tool;
  return tool;
}

}  // namespace cuwarden::agent::guard
