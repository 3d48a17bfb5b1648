#include "base/invoking_user.h"

#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/paths.h"
#include "base/procfs.h"
#include "base/system.h"
#include "core/environment.h"

namespace cuwarden {
namespace {

// Returns the user or group ID in the environment variable `name`, or `default_id` if it has no number.
unsigned read_id_variable(const char* name, unsigned default_id) {
  const std::string text = get_environment_variable(name);
  unsigned id = default_id;
  std::from_chars(text.data(), text.data() + text.size(), id);
  return id;
}

ProcessStat read_ancestor_stat(int pid) {
  return read_process_stat(pid, get_system_path("/proc")).value_or(ProcessStat{});
}

// False for a directory that was configured for root, as by a service: that one stays owned by root.
bool is_usable_by_user(fs::path path, uid_t user) {
  struct stat info{};
  while (stat(path.c_str(), &info) != 0 && path.has_relative_path()) path = path.parent_path();
  return info.st_uid == user || (info.st_mode & S_IWOTH) != 0;
}

// Under sudo, HOME is root's.
fs::path get_user_state_directory(uid_t user) {
  const passwd* account = getpwuid(user);
  return resolve_state_directory(get_invoking_user_variable,
                                 account != nullptr ? account->pw_dir : get_home_directory());
}

}  // namespace

unsigned get_invoking_user() {
  const unsigned user = get_effective_user();
  return user == 0 ? read_id_variable("SUDO_UID", 0) : user;
}

std::vector<int> list_ancestor_pids() {
  std::vector<int> pids;
  for (int pid = getppid(); pid > 0 && !std::ranges::contains(pids, pid); pid = read_ancestor_stat(pid).parent_pid) {
    pids.push_back(pid);
  }
  return pids;
}

std::string get_invoking_user_variable(const char* name) {
  std::string value = get_environment_variable(name);
  if (!value.empty() || get_invoking_user() == get_effective_user()) return value;
  for (const int pid : list_ancestor_pids()) {
    if (read_ancestor_stat(pid).name != "sudo") continue;
    const std::string prefix = std::string(name) + '=';
    for (const std::string& entry : read_proc_strings(pid, "environ", get_system_path("/proc"))) {
      if (entry.starts_with(prefix)) return entry.substr(prefix.size());
    }
  }
  return {};
}

ScopedUserIdentity::ScopedUserIdentity() : state_directory_(cuwarden::get_state_directory()) {
  const uid_t user = get_invoking_user();
  if (get_effective_user() != 0 || user == 0) return;
  fs::path user_directory = get_user_state_directory(user);
  if (!is_usable_by_user(user_directory, user)) return;
  state_directory_ = std::move(user_directory);
  setfsgid(read_id_variable("SUDO_GID", user));
  setfsuid(user);
  is_switched_ = true;
}

ScopedUserIdentity::~ScopedUserIdentity() {
  if (!is_switched_) return;
  setfsuid(geteuid());
  setfsgid(getegid());
}

}  // namespace cuwarden
