#include "agent/tools/slice/submission_lock.h"

#include <condition_variable>
#include <map>
#include <thread>

namespace cuwarden::agent::slice {
namespace {

constexpr std::chrono::seconds kExclusiveTimeout{10};

enum class Mode { shared, awaiting_exclusive, exclusive };

struct Entry {
  const Stream* stream;
  Mode mode;
};

struct SubmissionRegistry {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::thread::id, Entry> entries;

  // Whether another thread has an entry in one of `modes` whose stream is ordered with `stream`.
  bool has_conflict(const Stream& stream, std::initializer_list<Mode> modes) const {
    return std::ranges::any_of(entries, [&](const auto& item) {
      const Stream& other = *item.second.stream;
      const auto is_behind_legacy = [](const Stream& legacy, const Stream& blocking) {
        return legacy.handle == CU_STREAM_LEGACY && blocking.blocking && legacy.context == blocking.context;
      };
      const bool is_ordered = &other == &stream || is_behind_legacy(other, stream) || is_behind_legacy(stream, other);
      return item.first != std::this_thread::get_id() && is_ordered && std::ranges::count(modes, item.second.mode) != 0;
    });
  }

  void set_mode(const Stream& stream, Mode mode) {
    entries[std::this_thread::get_id()] = {&stream, mode};
    changed.notify_all();
  }
};

auto& submission_registry = make_immortal<SubmissionRegistry>();

}  // namespace

void begin_submission(const Stream& stream) {
  std::unique_lock lock(submission_registry.mutex);
  submission_registry.changed.wait(
      lock, [&] { return !submission_registry.has_conflict(stream, {Mode::awaiting_exclusive, Mode::exclusive}); });
  submission_registry.set_mode(stream, Mode::shared);
}

void end_submission() {
  const std::lock_guard lock(submission_registry.mutex);
  submission_registry.entries.erase(std::this_thread::get_id());
  submission_registry.changed.notify_all();
}

bool make_submission_exclusive(const Stream& stream) {
  bool is_acquired = false;
  std::unique_lock lock(submission_registry.mutex);
  submission_registry.set_mode(stream, Mode::awaiting_exclusive);
  const auto has_no_shared = [&] { return !submission_registry.has_conflict(stream, {Mode::shared}); };
  const auto has_no_exclusive = [&] { return !submission_registry.has_conflict(stream, {Mode::exclusive}); };
  // Another sliced launch ends by itself, so the wait for it does not count.
  do {
    submission_registry.changed.wait(lock, has_no_exclusive);
    is_acquired = submission_registry.changed.wait_for(lock, kExclusiveTimeout, has_no_shared);
  } while (!has_no_exclusive());
  submission_registry.set_mode(stream, is_acquired ? Mode::exclusive : Mode::shared);
  return is_acquired;
}

}  // namespace cuwarden::agent::slice
