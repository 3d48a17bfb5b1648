// What the parts of the sanitizer share.
#pragma once

#include <mutex>

#include "agent/tools/sanitize/buffer_map.h"
#include "agent/tools/sanitize/probe_memory.h"

namespace cuwarden::agent::sanitize {

struct State {
  // Guards the members below, and the state of the other parts. PyTorch's allocator takes it under its own lock.
  std::mutex mutex;
  BufferMap buffers;
  std::map<const Context*, std::unique_ptr<ProbeMemory>> probe_memories;  // by root context; null after a failure

  ProbeMemory* get_probe_memory(Context& context) {
    const auto [position, is_new] = probe_memories.try_emplace(&context.get_root());
    if (is_new) position->second = ProbeMemory::create_for_context(context.get_root());
    return position->second.get();
  }
};

inline State& get_state() {
  static auto& state = make_immortal<State>();
  return state;
}

// Needs the lock.
inline trace::SanitizerCounters& get_counters() { return get_process().header.sanitizer_counters; }

}  // namespace cuwarden::agent::sanitize
