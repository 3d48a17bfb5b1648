#include "batch/core/job.h"

#include "base/text.h"

#include <algorithm>
#include <chrono>

namespace cuwarden::batch {

void fail_unsynced_attempt(Attempt& attempt, const std::string& sync_error) {
  if (attempt.state != JobState::succeeded) return;
  attempt.state = JobState::failed;
  attempt.summary = sync_error;
  attempt.fingerprint.clear();
}

std::vector<std::string> split_list(std::string_view list) {
  std::vector<std::string> items = split_string(list, ',');
  std::erase(items, "");
  return items;
}

std::string join_list(const std::vector<std::string>& items) { return join_nonempty(items, ","); }

std::vector<std::string> subtract_list(std::string_view list, std::string_view excluded) {
  std::vector<std::string> items = split_list(list);
  for (const std::string& item : split_list(excluded)) std::erase(items, item);
  return items;
}

double get_unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace cuwarden::batch
