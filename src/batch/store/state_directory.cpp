#include "batch/store/state_directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <random>
#include <stdexcept>
#include <thread>

#include "base/paths.h"
#include "base/text.h"
#include "batch/store/file_system.h"

namespace cuwarden::batch {
namespace {

constexpr std::string_view kCancelRequestPrefix = "cancel-";

fs::path get_latest_link_path() { return get_state_directory() / "latest-batch"; }

std::string get_host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

StateDirectory StateDirectory::get_latest_directory() { return StateDirectory(get_latest_link_path()); }

StateDirectory StateDirectory::find_default_directory() {
  std::vector<fs::path> candidates = list_directory_or_throw(".");
  std::erase_if(candidates, [](const fs::path& path) { return path.extension() != kStateExtension; });
  if (candidates.size() == 1) return StateDirectory(candidates.front());
  if (!fs::exists(get_latest_link_path()))
    throw std::runtime_error("no batch was found; specify its state directory with --state DIR");
  return get_latest_directory();
}

void StateDirectory::update_latest_link() const try {
  make_private_directories(get_state_directory());
  fs::remove(get_latest_link_path());
  fs::create_symlink(root_, get_latest_link_path());
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): `batch status --state` still works
}

fs::path StateDirectory::get_log_path(const Attempt& attempt) const {
  return get_log_directory() / (attempt.number > 1 ? std::format("{}.{}.log", attempt.job_id, attempt.number)
                                                   : std::format("{}.log", attempt.job_id));
}

fs::path StateDirectory::get_cancel_request_path(JobId id) const {
  return get_request_directory() / std::format("{}{}", kCancelRequestPrefix, id);
}

fs::path StateDirectory::get_stop_request_path(const Attempt& attempt) const {
  return get_request_directory() / std::format("stop-{}.{}", attempt.job_id, attempt.number);
}

std::vector<JobId> StateDirectory::list_cancel_requests() const {
  std::vector<JobId> ids;
  for (const fs::path& path : list_directory_or_throw(get_request_directory())) {
    const std::string name = path.filename();
    if (name.starts_with(kCancelRequestPrefix))
      ids.push_back(std::strtoul(name.c_str() + kCancelRequestPrefix.size(), nullptr, 10));
  }
  return ids;
}

Fd StateDirectory::acquire_lock() const {
  const fs::path path = root_ / "lock";
  make_private_directories(root_);
  Fd file = open_file(path, O_RDWR | O_CREAT);
  // A runner that was just killed may still be exiting.
  for (int retry_count = 0; !try_lock_file(file); ++retry_count) {
    if (retry_count == 100) {
      throw std::runtime_error(
          std::format("another runner ({}) is using {}. It runs any lines added to its job file. To "
                      "monitor it: {}",
                      describe_runner(), root_.string(), format_command("status")));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  write_all(file.get(), std::format("process {} on {}", getpid(), get_host_name()) + '\0', path);
  return file;
}

bool StateDirectory::has_runner() const { return is_file_locked(root_ / "lock"); }

std::string StateDirectory::describe_runner() const {
  const std::string text = read_file(root_ / "lock");
  return text.substr(0, text.find('\0'));
}

fs::path StateDirectory::get_readable_store() const {
  if (!fs::exists(get_store_path())) {
    throw std::runtime_error("there is no batch in " + root_.string() +
                             "; specify its state directory with --state DIR");
  }
  // SQLite's write-ahead log needs shared memory. A runner uses it only on a local disk, but that may be exported.
  if (!is_on_local_disk(root_) && fs::exists(get_store_path().string() + "-wal") && has_runner() &&
      !describe_runner().ends_with(" on " + get_host_name())) {
    throw std::runtime_error(std::format("while its runner ({}) is active, {} can be read only on that machine",
                                         describe_runner(), get_store_path().string()));
  }
  return get_store_path();
}

std::string StateDirectory::format_command(std::string_view arguments) const {
  return std::format("cuwarden batch {} --state {}", arguments, quote_for_shell(root_.string()));
}

bool try_lock_file(const Fd& file) {
  const auto is_locked = try_acquire_ofd_lock(file);
  if (!is_locked) throw std::system_error(is_locked.error(), "the state directory needs a file system with locks");
  return *is_locked;
}

std::string generate_unique_name() {
  std::random_device random;
  return std::format("{:08x}{:08x}", random(), random());
}

}  // namespace cuwarden::batch
