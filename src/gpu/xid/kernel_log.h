// Finds the driver's errors in a kernel log of any size, in constant memory. Accepts dmesg, journalctl, syslog and
// /dev/kmsg formats, also as excerpts within other text.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "gpu/xid/xid.h"

namespace cuwarden::gpu {

class KernelLogReader {
 public:
  KernelLogReader();
  ~KernelLogReader();

  void feed_bytes(std::string_view bytes);  // may be split at any byte
  KernelLog get_log() const;                // covers all bytes fed so far

 private:
  struct State;
  std::unique_ptr<State> state_;
};

KernelLog parse_kernel_log(std::string_view text);

// Absent where this user may not read the log. `timeout` limits journalctl, which runs if /dev/kmsg is unreadable.
std::optional<KernelLog> read_current_boot_log(std::chrono::nanoseconds timeout = std::chrono::seconds(10));

// Reads the systemd journal. `boot_id` is an earlier result of read_boot_id(); empty selects the previous boot.
std::optional<KernelLog> read_previous_boot_log(std::string_view boot_id = {});

std::string read_boot_id();

}  // namespace cuwarden::gpu
