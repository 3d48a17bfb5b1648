#include "agent/tools/guard/pytorch_allocator.h"

#include <dlfcn.h>

#include <cstring>

#include "agent/record/vtable.h"
#include "agent/runtime/api_lock.h"
#include "agent/runtime/stack_table.h"
#include "agent/runtime/thread_state.h"
#include "agent/tools/guard/allocation_table.h"
#include "agent/tools/guard/caller_policy.h"

namespace cuwarden::agent::guard {
namespace {

// c10's types, as far as the calling convention needs them. A destructor makes a type pass through memory.
using Deleter = void (*)(void*);
using PoolId = std::array<unsigned long long, 2>;

struct Device {
  int8_t type;
  int8_t index;
};

struct TorchStream {
  Device device;
  int64_t id;
};

struct DataPtr {
  void* data;
  Deleter deleter;
  void* context;
  Device device;
  ~DataPtr() {}  // NOLINT(modernize-use-equals-default)
};

struct ShareableHandle {
  ~ShareableHandle() {}  // NOLINT(modernize-use-equals-default)
  std::array<void*, 5> opaque;
};

struct SharedPointer {
  ~SharedPointer() {}  // NOLINT(modernize-use-equals-default)
  std::array<void*, 2> opaque;
};

struct {
  Deleter deleter;
  TorchStream (*current_stream)(int8_t device);
  CUstream (*get_stream_handle)(const TorchStream*);
  DataPtr (*allocate_tensor)(void*, size_t);
  Deleter (*get_raw_deleter)(void*);
  void* (*raw_alloc_with_stream)(void*, size_t, CUstream);
  void (*raw_delete)(void*, void*);
  void (*record_stream)(void*, const DataPtr&, TorchStream);
  void (*begin_pool)(void*, int8_t, PoolId, void* filter);
  void (*end_pool)(void*, int8_t, PoolId);
  ShareableHandle (*share_ipc_handle)(void*, void*);
  void* (*get_base_allocation)(void*, void*, size_t*);
  SharedPointer (*get_context)(void*, const void*);
  void (*annotate_memory)(void*, const void*, const void* text);
  void* (*settings)();
  void (*configure)(void* settings, const std::string&);
} torch;

std::atomic<bool> is_allocator_overridden = false;
std::atomic<int> active_private_pool_count = 0;
auto& shadow_slabs = make_immortal<std::map<uint64_t, Region>>();  // under the guard's lock
thread_local bool is_allocating_shadow = false;
thread_local const Slot* shared_slot = nullptr;

template <class T>
class ScopedAssignment {
 public:
  ScopedAssignment(T& variable, T value) : variable_(variable) { variable_ = value; }
  ScopedAssignment(const ScopedAssignment&) = delete;
  ~ScopedAssignment() { variable_ = {}; }

 private:
  T& variable_;
};

Context* get_device_context(Device device) {
  static std::array<std::atomic<Context*>, 128> known{};
  Context* context = known.at(device.index);
  if (context != nullptr && context->usable) return context;
  CUcontext handle = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain)(&handle, device.index);
  return known.at(device.index) = find_context(handle);
}

Stream* find_torch_stream(Thread& thread, const TorchStream& stream) {
  const Context* context = get_device_context(stream.device);
  CUstream handle = torch.get_stream_handle(&stream);
  if (handle == nullptr) handle = CU_STREAM_LEGACY;
  // A per-thread stream would be another one by the time of the free.
  if (context == nullptr || handle == CU_STREAM_PER_THREAD || is_capturing(handle)) return nullptr;
  if (Stream* legacy = context->legacy; handle == CU_STREAM_LEGACY && legacy != nullptr) return legacy;
  const ScopedContext current(context->handle);
  return find_stream(thread.streams, handle, thread.tid);
}

// A private pool's first tensor has the address of its slab, which is a buffer too.
Slot* find_tensor_slot(const void* data) {
  Slot* slot = get_allocation_table().find_slot(to_address(data));
  return slot != nullptr && slot->shadow != nullptr ? slot : nullptr;
}

void delete_tensor(void* data) noexcept {
  Thread* thread = get_current_thread();
  if (thread == nullptr) {
    if (!is_guarded_address(to_address(data))) torch.deleter(data);
    return;
  }
  const Id stack = record_stack(thread->stacks.find_stack(__builtin_frame_address(0), 0));
  const SharedApiLock api_lock;  // a snapshot may be reading the tensor
  std::unique_lock lock(get_allocation_table().mutex);
  if (Slot* slot = find_tensor_slot(data)) {
    data = std::exchange(slot->shadow, nullptr);
    get_allocation_table().free_slot(*slot, stack, thread->clock.read_time());
  }
  lock.unlock();
  torch.deleter(data);
}

void* allocate_guarded_tensor(Thread& thread, Stream& stream, size_t size, void* shadow, const void* frame) noexcept {
  const trace::Allocation request{.size = size,
                                  .allocated_time = thread.clock.read_time(),
                                  .allocated_stack = record_stack(thread.stacks.find_stack(frame, 0)),
                                  .kind = trace::MemoryKind::tensor};
  const std::lock_guard lock(get_allocation_table().mutex);
  Slot* slot = get_allocation_table().allocate_slot(*stream.context, request, &stream);
  if (slot == nullptr) return nullptr;
  slot->shadow = shadow;
  slot->streams.emplace_back(&stream);
  return reinterpret_cast<void*>(slot->buffer.address);
}

DataPtr allocate_unguarded_tensor(void* allocator, size_t size) {
  DataPtr tensor = torch.allocate_tensor(allocator, size);
  // Every tensor gets delete_tensor(), since PyTorch checks that tensors have the allocator's deleter.
  if (tensor.deleter == torch.deleter) tensor.deleter = delete_tensor;
  if (size != 0 && get_current_thread() != nullptr) {
    ++std::atomic_ref(get_process().header.guard.unguarded);
    ++std::atomic_ref(get_process().header.guard.in_framework_pool);
  }
  return tensor;
}

DataPtr allocate_tensor(void* allocator, size_t size) {
  Thread* thread = get_current_thread();
  if (thread == nullptr || size == 0 || size >> 40 != 0 || active_private_pool_count != 0)
    return allocate_unguarded_tensor(allocator, size);
  const TorchStream current = torch.current_stream(-1);
  Stream* stream = find_torch_stream(*thread, current);
  if (stream == nullptr) return allocate_unguarded_tensor(allocator, size);

  void* shadow = [&] {
    const ScopedAssignment shadow_scope(is_allocating_shadow, true);
    return torch.raw_alloc_with_stream(allocator, size, stream->context->agent_stream);
  }();
  void* data = allocate_guarded_tensor(*thread, *stream, size, shadow, __builtin_frame_address(0));
  if (data != nullptr) return {data, delete_tensor, data, current.device};
  torch.deleter(shadow);
  return allocate_unguarded_tensor(allocator, size);
}

void record_stream(void* allocator, const DataPtr& tensor, TorchStream user) {
  if (tensor.deleter != delete_tensor) return torch.record_stream(allocator, tensor, user);
  Thread* thread = get_current_thread();
  const StreamRef stream(thread != nullptr ? find_torch_stream(*thread, user) : nullptr);
  if (const std::lock_guard lock(get_allocation_table().mutex); Slot* slot = find_tensor_slot(tensor.data)) {
    // An untracked stream prevents the buffer from ever being reused.
    const bool known =
        std::ranges::any_of(slot->streams, [&](const StreamRef& other) { return other.id == stream.id; });
    if (!known) slot->streams.push_back(stream);
    return;
  }
  torch.record_stream(allocator, {tensor.data, torch.deleter, tensor.context, tensor.device}, user);
}

void begin_pool(void* allocator, int8_t device, PoolId pool, void* filter) {
  ++active_private_pool_count;
  torch.begin_pool(allocator, device, pool, filter);
}

void end_pool(void* allocator, int8_t device, PoolId pool) {
  torch.end_pool(allocator, device, pool);
  --active_private_pool_count;
}

ShareableHandle share_ipc_handle(void* allocator, void* data) {
  std::unique_lock lock(get_allocation_table().mutex);
  const Slot* slot = find_tensor_slot(data);
  lock.unlock();
  const ScopedAssignment sharing(shared_slot, slot);
  return torch.share_ipc_handle(allocator, slot != nullptr ? slot->shadow : data);
}

// The address by which the caching allocator knows the tensor at `data`.
const void* find_shadow(const void* data) {
  const std::lock_guard lock(get_allocation_table().mutex);
  const Slot* slot = find_tensor_slot(data);
  return slot != nullptr ? slot->shadow : data;
}

// A guarded tensor is a whole allocation, as cuMemGetAddressRange also reports. Before 2.5, PyTorch shares tensors by
// this.
void* get_base_allocation(void* allocator, void* data, size_t* size) {
  if (const std::lock_guard lock(get_allocation_table().mutex); const Slot* slot = find_tensor_slot(data)) {
    if (size != nullptr) *size = slot->buffer.size;
    return data;
  }
  return torch.get_base_allocation(allocator, data, size);
}

SharedPointer get_context(void* allocator, const void* data) { return torch.get_context(allocator, find_shadow(data)); }

void annotate_memory(void* allocator, const void* data, const void* text) {
  torch.annotate_memory(allocator, find_shadow(data), text);
}

Deleter get_raw_deleter(void*) { return delete_tensor; }
void raw_delete(void*, void* data) { delete_tensor(data); }

// Expandable segments map their own memory, for shadows too. And the guard's heap already serves their purpose.
void disable_expandable_segments() {
  if (torch.configure != nullptr) torch.configure(torch.settings(), "expandable_segments:False");
}

bool uses_expandable_segments() {
  return std::ranges::any_of(std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}, [](const char* name) {
    const char* options = std::getenv(name);
    const char* option = options != nullptr ? std::strstr(options, "expandable_segments") : nullptr;
    return option != nullptr && std::strstr(option, "True") != nullptr;
  });
}

#define NATIVE(qualifier, method) \
  "_ZN" qualifier "3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator" method
#define SETTINGS(method) "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig" method

void override_allocator(void* library) {
  const auto* allocator = static_cast<void* const*>(dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  const auto bind_function = [&]<class F>(F& function, const char* symbol) {
    function = reinterpret_cast<F>(dlsym(library, symbol));
    return function != nullptr;
  };
  if (allocator == nullptr || *allocator == nullptr ||
      !bind_function(torch.current_stream, "_ZN3c104cuda20getCurrentCUDAStreamEa") ||
      !bind_function(torch.get_stream_handle, "_ZNK3c104cuda10CUDAStream6streamEv")) {
    return;
  }
  const bool configurable =
      bind_function(torch.settings, SETTINGS("8instanceEv")) &&
      bind_function(torch.configure, SETTINGS("9parseArgsERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"));
  if (uses_expandable_segments() && !configurable) return;

  const auto make_override = []<class F>(std::string_view symbol, F& original, std::type_identity_t<F> replacement) {
    return Override{symbol, static_cast<void*>(&original), reinterpret_cast<void*>(replacement)};
  };
  const auto make_optional = [](Override entry) {
    entry.is_optional = true;
    return entry;
  };
  const std::array overrides{
      make_override(NATIVE("", "8allocateEm"), torch.allocate_tensor, allocate_tensor),
      make_override(NATIVE("K", "11raw_deleterEv"), torch.get_raw_deleter, get_raw_deleter),
      make_override(NATIVE("", "21raw_alloc_with_streamEmP11CUstream_st"), torch.raw_alloc_with_stream, nullptr),
      make_override(NATIVE("", "10raw_deleteEPv"), torch.raw_delete, raw_delete),
      make_override(NATIVE("", "12recordStreamERKNS_7DataPtrENS0_10CUDAStreamE"), torch.record_stream, record_stream),
      make_override(NATIVE("", "19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"), torch.begin_pool,
                    begin_pool),
      make_override(NATIVE("", "17endAllocateToPoolEaSt4pairIyyE"), torch.end_pool, end_pool),
      make_override(NATIVE("", "17getBaseAllocationEPvPm"), torch.get_base_allocation, get_base_allocation),
      make_optional(make_override(NATIVE("", "14shareIpcHandleEPv"), torch.share_ipc_handle, share_ipc_handle)),
      make_optional(make_override(NATIVE("", "20getContextForPointerEPKv"), torch.get_context, get_context)),
      make_optional(
          make_override(NATIVE("", "14annotateMemoryEPKvRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"),
                        torch.annotate_memory, annotate_memory)),
  };
  void** const table = build_overridden_vtable(*allocator, overrides);
  if (table == nullptr) return;
  if (uses_expandable_segments()) disable_expandable_segments();
  torch.deleter = torch.get_raw_deleter(*allocator);
  std::atomic_ref(*static_cast<void***>(*allocator)) = table;
  is_allocator_overridden = true;
}

}  // namespace

void guard_tensors() {
  static std::atomic<bool> tried = false;
  if (tried) return;
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr && !tried.exchange(true) && !is_any_capture_open() && can_guard_process()) {
    override_allocator(library);
  }
  dlerror();
}

bool are_tensors_guarded() { return is_allocator_overridden; }

std::optional<CUdeviceptr> reserve_shadow_slab(size_t size) {
  if (!is_allocating_shadow) return std::nullopt;
  const std::lock_guard lock(get_allocation_table().mutex);
  const std::optional<Region> region = reserve_region(round_up(size, kPage));
  if (!region) return std::nullopt;
  shadow_slabs[region->base] = *region;
  return region->base;
}

void handle_physical_allocation() {
  if (is_allocating_shadow) disable_expandable_segments();
}

bool release_shadow_slab(CUdeviceptr address) {
  const std::lock_guard lock(get_allocation_table().mutex);
  const auto slab = shadow_slabs.extract(address);
  if (slab) destroy_region(slab.mapped());
  return !slab.empty();
}

std::optional<SharedTensor> find_shared_tensor(CUdeviceptr slab) {
  if (shared_slot == nullptr) return std::nullopt;
  return SharedTensor{shared_slot->buffer.address, to_address(shared_slot->shadow) - slab};
}

}  // namespace cuwarden::agent::guard
