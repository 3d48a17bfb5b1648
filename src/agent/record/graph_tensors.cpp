#include "agent/record/graph_tensors.h"

#include <bit>
#include <map>
#include <mutex>
#include <set>

#include "agent/record/tensor_events.h"
#include "agent/runtime/stack_table.h"
#include "agent/runtime/thread_state.h"

namespace cuwarden::agent {
namespace {

struct WatchList {
  std::mutex mutex;
  std::set<uint64_t> pointers;
  std::map<uint64_t, trace::Allocation> freed_tensors;  // by pointer
};

auto& watch_list = make_immortal<WatchList>();
std::atomic<bool> is_attached = false;
std::atomic<uint64_t> freed_tensor_count = 0;

// Stops watching the pointers in the entry's range, and returns them.
std::vector<uint64_t> take_pointers(const TensorEvent& entry) {
  const std::lock_guard lock(watch_list.mutex);
  const auto first = watch_list.pointers.lower_bound(entry.address);
  auto last = first;
  while (last != watch_list.pointers.end() && *last - entry.address < entry.size) ++last;
  std::vector<uint64_t> pointers(first, last);
  watch_list.pointers.erase(first, last);
  return pointers;
}

// An allocation over a watched pointer shows that the pointer was in no tensor. A private pool keeps its freed blocks
// for its graphs, so only a free in the default pool makes a pointer stale.
void handle_trace_entry(const TensorEvent& entry) noexcept try {
  if (entry.action != TensorEvent::kAllocation && entry.action != TensorEvent::kFreeRequest) return;
  Thread* thread = get_current_thread();
  if (thread == nullptr) return;
  const std::vector<uint64_t> pointers = take_pointers(entry);
  if (pointers.empty() || entry.action == TensorEvent::kAllocation || entry.is_in_private_pool()) return;
  const trace::Allocation tensor{.address = entry.address,
                                 .size = entry.size,
                                 .freed_time = thread->clock.read_exact_time(),
                                 .freed_stack = record_stack(thread->stacks.find_stack(__builtin_frame_address(0), 0)),
                                 .kind = trace::MemoryKind::tensor};
  const std::lock_guard lock(watch_list.mutex);
  for (const uint64_t pointer : pointers) watch_list.freed_tensors[pointer] = tensor;
  ++freed_tensor_count;
} catch (const std::bad_alloc&) {
  record_internal_error();
}

}  // namespace

void attach_tensor_tracker() {
  // The search costs more than a small instantiation, so it backs off exponentially.
  static std::atomic<uint64_t> call_count = 0;
  if (is_attached || !std::has_single_bit(++call_count)) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  is_attached = is_attached || attach_tensor_listener(find_pytorch_allocator(), handle_trace_entry);
}

void watch_tensor_pointer(uint64_t pointer) {
  if (!is_attached) return;
  const std::lock_guard lock(watch_list.mutex);
  watch_list.pointers.insert(pointer);
}

uint64_t get_freed_tensor_count() { return freed_tensor_count.load(std::memory_order_relaxed); }

std::optional<trace::Allocation> find_freed_tensor(uint64_t pointer, uint64_t time_ns) {
  const std::lock_guard lock(watch_list.mutex);
  const auto found = watch_list.freed_tensors.find(pointer);
  const bool is_freed = found != watch_list.freed_tensors.end() && found->second.freed_time > time_ns;
  return is_freed ? std::optional(found->second) : std::nullopt;
}

}  // namespace cuwarden::agent
