// The program's events, and the position in a stream at which each was last recorded.
#pragma once

#include "agent/record/address_table.h"
#include "agent/runtime/spin_lock.h"
#include "agent/runtime/stream_checkpoint.h"

namespace cuwarden::agent {

// In addition to the creation flags: a graph may record the event at any time, without a hooked call.
inline constexpr unsigned kInGraph = 1U << 31;

struct Event {
  explicit operator bool() const { return flags != 0 || owner != nullptr || context != nullptr; }

  unsigned flags = 0;
  Context* context = nullptr;  // null unless a hooked call recorded it, or a graph may
  StreamCheckpoint checkpoint;
  uint64_t launch = 0;       // the oldest unconfirmed one that it depended on when it was recorded
  uint64_t number = 0;       // among the events of its stream
  Context* owner = nullptr;  // the context in which it was created
};

struct EventTable {
  SpinLock mutex;
  AddressTable<Event> by_handle;
  std::atomic<bool> has_interprocess_event = false;

  Event find_event(CUevent handle) {
    const std::lock_guard lock(mutex);
    return by_handle.get_value(to_address(handle));
  }
};

inline auto& events = make_immortal<EventTable>();

void register_event(CUevent event, unsigned flags, Context* owner);
void mark_event_in_graph(CUevent event);
void unregister_event(CUevent event);
bool is_interprocess_event(CUevent event);

}  // namespace cuwarden::agent
