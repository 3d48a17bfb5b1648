#include "agent/record/allocations.h"

#include "agent/record/address_table.h"
#include "agent/record/graphs.h"
#include "agent/runtime/spin_lock.h"

namespace cuwarden::agent {
namespace {

struct LiveAllocation {
  trace::Allocation* slot = nullptr;
  const Context* context = nullptr;
  bool in_graph = false;
  bool is_allocated_by_graph = false;

  explicit operator bool() const { return slot != nullptr; }
};

struct AllocationRegistry {
  SpinLock mutex;
  AddressTable<LiveAllocation> live;
  std::vector<trace::Allocation*> free_slots;
  std::set<Id> double_free_stacks;
};

auto& allocation_registry = make_immortal<AllocationRegistry>();

void insert_allocation(const trace::Allocation& allocation, const Context* context) {
  ToolSet::get_subscribers(ToolDomain::allocations).notify_tools(&Tool::on_allocation_recorded, allocation);
  const std::lock_guard lock(allocation_registry.mutex);
  trace::Allocation* slot = allocation_registry.free_slots.empty() ? get_process().trace.reserve_allocation_slot()
                                                                   : allocation_registry.free_slots.back();
  if (slot == nullptr) return;
  if (!allocation_registry.free_slots.empty()) allocation_registry.free_slots.pop_back();
  // The address is written last, since it marks the slot as used.
  trace::Allocation unpublished = allocation;
  unpublished.address = 0;
  *slot = unpublished;
  std::atomic_ref(slot->address).store(allocation.address, std::memory_order_release);
  if (const LiveAllocation replaced = allocation_registry.live.exchange_value(allocation.address, {slot, context})) {
    replaced.slot->address = 0;
    allocation_registry.free_slots.push_back(replaced.slot);
  }
}

}  // namespace

void record_allocation(const trace::Allocation& allocation) { insert_allocation(allocation, nullptr); }

void record_allocation(Call& call, trace::MemoryKind kind, uint64_t address, uint64_t size) {
  if (address == 0) return;
  const Context* context = call.get_context();
  const bool outlives_context = kind == trace::MemoryKind::pool || kind == trace::MemoryKind::mapped;
  insert_allocation({.address = address,
                     .size = size,
                     .allocated_time = call.time,
                     .allocated_stack = call.get_stack_id(),
                     .context = context != nullptr ? context->id : 0,
                     .kind = kind},
                    outlives_context || context == nullptr ? nullptr : &context->get_root());
}

PendingFree::PendingFree(uint64_t address) {
  const std::lock_guard lock(allocation_registry.mutex);
  const LiveAllocation live = allocation_registry.live.take_value(address);
  slot_ = live.slot;
  context_ = live.context;
  in_graph_ = live.in_graph;
}

PendingFree::~PendingFree() {
  if (slot_ == nullptr) return;
  const std::lock_guard lock(allocation_registry.mutex);
  allocation_registry.live.exchange_value(slot_->address, {slot_, context_, in_graph_});
}

void PendingFree::commit_free(Id stack, uint64_t time) {
  if (slot_ == nullptr) return;
  trace::Allocation freed = *slot_;
  freed.freed_time = time;
  freed.freed_stack = stack;
  get_process().trace.add_freed_allocation(freed);
  slot_->address = 0;
  ToolSet::get_subscribers(ToolDomain::allocations).notify_tools(&Tool::on_free_recorded, freed);
  if (in_graph_) mark_freed_in_graphs(freed);
  const std::lock_guard lock(allocation_registry.mutex);
  allocation_registry.free_slots.push_back(std::exchange(slot_, nullptr));
}

void check_double_free(Call& call, uint64_t address) {
  constexpr size_t kMaxDiagnostics = 16;
  const auto buffer = find_allocation(address) ? std::nullopt : get_process().trace.find_last_freed_allocation(address);
  using enum trace::MemoryKind;
  if (!buffer || buffer->kind == registered || buffer->kind == mapped || buffer->kind == imported) return;
  const Id stack = call.get_stack_id();
  if (const std::lock_guard lock(allocation_registry.mutex);
      allocation_registry.double_free_stacks.size() == kMaxDiagnostics ||
      !allocation_registry.double_free_stacks.insert(stack).second) {
    return;
  }
  add_diagnostic(trace::DoubleFree{.buffer = *buffer, .time = call.time, .stack = stack, .call = call.hook.name});
}

std::optional<trace::Allocation> find_allocation(uint64_t address) {
  const std::lock_guard lock(allocation_registry.mutex);
  const trace::Allocation* last = allocation_registry.live.find_last_up_to(address).slot;
  return last != nullptr && address - last->address < last->size ? std::optional(*last) : std::nullopt;
}

std::vector<trace::Allocation> list_live_allocations() {
  std::vector<trace::Allocation> allocations;
  const std::lock_guard lock(allocation_registry.mutex);
  allocation_registry.live.for_each([&](const LiveAllocation& live) { allocations.push_back(*live.slot); });
  return allocations;
}

void mark_used_by_graph(uint64_t address) {
  const std::lock_guard lock(allocation_registry.mutex);
  const LiveAllocation live = allocation_registry.live.get_value(address);
  if (live && !live.is_allocated_by_graph)
    allocation_registry.live.exchange_value(address, {live.slot, live.context, true});
}

void mark_allocated_by_graph(uint64_t address) {
  const std::lock_guard lock(allocation_registry.mutex);
  if (const LiveAllocation live = allocation_registry.live.get_value(address))
    allocation_registry.live.exchange_value(address, {live.slot, live.context, false, true});
}

void record_context_freed(const Context& context, Id stack) {
  std::vector<uint64_t> addresses;
  std::unique_lock lock(allocation_registry.mutex);
  allocation_registry.live.for_each([&](const LiveAllocation& live) {
    if (live.context == &context) addresses.push_back(live.slot->address);
  });
  lock.unlock();
  for (const uint64_t address : addresses) PendingFree(address).commit_free(stack);
}

}  // namespace cuwarden::agent
