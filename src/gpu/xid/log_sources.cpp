#include "gpu/xid/log_sources.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <stdexcept>

#include "base/procfs.h"
#include "base/subprocess.h"
#include "base/system.h"

namespace cuwarden::gpu {
namespace {

using Chunk = std::array<char, size_t{64} << 10>;

std::optional<KernelLog> read_journal_log(const std::string& boot,
                                          std::chrono::nanoseconds timeout = std::chrono::seconds(10)) {
  KernelLogReader reader;
  bool has_output = false;
  const auto feed_line = [&](std::string_view line) {
    has_output = true;
    reader.feed_bytes(line);
    reader.feed_bytes("\n");
  };
  // For a user who may not read the system's journal, this succeeds and prints nothing.
  run_subprocess({.argv = {get_system_tool("journalctl"), "--dmesg", "--quiet", "--no-pager",
                           "--output=short-monotonic", "--boot=" + boot},
                  .timeout = timeout,
                  .on_line = feed_line});
  return has_output ? std::optional(reader.get_log()) : std::nullopt;
}

}  // namespace

Fd open_kernel_messages() { return Fd(open(get_system_path("/dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)); }

bool read_kernel_messages(const Fd& messages, KernelLogReader& reader) {
  constexpr int kMaxRecords = 1 << 20;  // exceeds the ring's capacity; bounds the loop in an Xid storm
  bool has_driver_message = false;
  Chunk chunk;
  for (int i = 0; i < kMaxRecords; ++i) {
    const ssize_t count = read(messages.get(), chunk.data(), chunk.size());
    if (count < 0 && errno == EPIPE) continue;  // unread records were overwritten
    if (count <= 0) break;
    const std::string_view record(chunk.data(), count);
    has_driver_message |= record.find("NVRM:") != std::string_view::npos;
    reader.feed_bytes(record);
  }
  return has_driver_message;
}

std::optional<KernelLog> read_current_boot_log(std::chrono::nanoseconds timeout) {
  const Fd messages = open_kernel_messages();
  if (!messages) return read_journal_log("0", timeout);
  KernelLogReader reader;
  read_kernel_messages(messages, reader);
  return reader.get_log();
}

std::optional<KernelLog> read_previous_boot_log(std::string_view boot_id) {
  std::string id(boot_id);
  std::erase(id, '-');
  return read_journal_log(id.empty() ? "-1" : id);
}

std::string read_boot_id() { return read_system_file(get_system_path("/proc/sys/kernel/random/boot_id")); }

}  // namespace cuwarden::gpu
