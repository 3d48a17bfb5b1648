#include "agent/record/events.h"

namespace cuwarden::agent {

void register_event(CUevent event, unsigned flags, Context* owner) {
  const std::lock_guard lock(events.mutex);
  events.by_handle.exchange_value(to_address(event), {.flags = flags, .owner = owner});
  if ((flags & CU_EVENT_INTERPROCESS) != 0) events.has_interprocess_event = true;
}

void mark_event_in_graph(CUevent event) {
  const std::lock_guard lock(events.mutex);
  const Event known = events.by_handle.get_value(to_address(event));
  events.by_handle.exchange_value(to_address(event),
                                  {.flags = known.flags | kInGraph, .context = known.owner, .owner = known.owner});
}

void unregister_event(CUevent event) {
  const std::lock_guard lock(events.mutex);
  events.by_handle.take_value(to_address(event));
}

bool is_interprocess_event(CUevent event) {
  return events.has_interprocess_event && (events.find_event(event).flags & CU_EVENT_INTERPROCESS) != 0;
}

}  // namespace cuwarden::agent
