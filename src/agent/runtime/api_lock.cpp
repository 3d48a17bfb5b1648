#include "agent/runtime/api_lock.h"

#include "agent/runtime/thread_state.h"

namespace cuwarden::agent {
namespace {

std::atomic<int> shared_holder_count = 0;
std::atomic<bool> is_locked_exclusively = false;
std::atomic<int> next_ticket = 0;
std::atomic<int> served_ticket = 0;
thread_local bool holds_exclusive_lock = false;
std::atomic<trace::ThreadState> no_thread_state;  // for the agent's own threads

void wait_for_ticket() {
  const int ticket = next_ticket++;
  for (int current = served_ticket; current != ticket; current = served_ticket) served_ticket.wait(current);
}

void acquire_and_serve_next_ticket() {
  ++shared_holder_count;
  ++served_ticket;
  served_ticket.notify_all();
}

// A thread that waits for the lock must not count as an uncounted call (ApiLockRequest).
void run_wait_outside_driver(void (*wait)()) {
  std::atomic<trace::ThreadState>& state = current_thread != nullptr ? current_thread->slot->state : no_thread_state;
  const trace::ThreadState previous_state = state.exchange(trace::ThreadState::outside);
  wait();
  state = previous_state;
}

}  // namespace

void SharedApiLock::acquire_lock() {
  ++shared_holder_count;
  if (!is_locked_exclusively) return;
  --shared_holder_count;
  wait_for_ticket();
  acquire_and_serve_next_ticket();
}

void SharedApiLock::acquire_from_driver_state() { run_wait_outside_driver(acquire_lock); }

void SharedApiLock::release_lock() { --shared_holder_count; }

ExclusiveApiLock::ExclusiveApiLock() {
  --shared_holder_count;
  run_wait_outside_driver(wait_for_ticket);
  is_locked_exclusively = holds_exclusive_lock = true;
}

ExclusiveApiLock::~ExclusiveApiLock() {
  is_locked_exclusively = holds_exclusive_lock = false;
  acquire_and_serve_next_ticket();
}

bool ExclusiveApiLock::has_shared_holders() { return shared_holder_count != 0; }

bool ExclusiveApiLock::is_held_by_this_thread() { return holds_exclusive_lock; }

ApiLockRequest::ApiLockRequest() {
  ++api_lock_request_count;
  // Replaces a memory fence in every call: a slot's state that was stored before the request is visible after this.
  sleep_for(kMillisecond);
}

bool ApiLockRequest::has_uncounted_calls() {
  const auto& slots = get_process().header.threads;
  const auto is_other_call = [](const trace::ThreadSlot& slot) {
    const bool is_own = current_thread != nullptr && current_thread->slot == &slot;
    return !is_own && slot.tid != 0 && slot.state != trace::ThreadState::outside;
  };
  // With every slot taken, further threads are invisible.
  const auto is_used = [](const trace::ThreadSlot& slot) { return slot.tid != 0; };
  return std::ranges::any_of(slots, is_other_call) || std::ranges::all_of(slots, is_used);
}

}  // namespace cuwarden::agent
