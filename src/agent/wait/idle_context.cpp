#include "agent/wait/idle_context.h"

#include <map>

#include "agent/wait/progress.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kProgressTimeout = 2 * kSecond;

struct StalledStreams {
  std::mutex mutex;
  std::map<std::pair<const Stream*, Id>, uint64_t> completed_sequences;
};

auto& stalled_streams = make_immortal<StalledStreams>();

}  // namespace

bool wait_for_idle_context(Context& context) {
  auto& stalled = stalled_streams.completed_sequences;
  for (Stream* stream : list_streams(context.get_root())) {
    const std::pair key(stream, stream->get_id());
    uint64_t progress = stream->slot->completed;
    uint64_t deadline = read_monotonic_clock() + kProgressTimeout;
    if (const std::lock_guard lock(stalled_streams.mutex); stalled.contains(key) && stalled[key] == progress)
      deadline = 0;
    for (; !stream->is_idle() && is_stream_running(*stream); sleep_for(50 * kMicrosecond)) {
      if (const uint64_t completed = stream->slot->completed; std::exchange(progress, completed) != completed)
        deadline = read_monotonic_clock() + kProgressTimeout;
      if (read_monotonic_clock() < deadline) continue;
      const std::lock_guard lock(stalled_streams.mutex);
      stalled[key] = progress;
      return false;
    }
  }
  return true;
}

}  // namespace cuwarden::agent
