#include "supervise/process/resource_usage.h"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <format>

namespace cuwarden::supervise {

uint64_t read_written_bytes(pid_t pid) {
  const std::string counters = read_proc_file(pid, "io");
  return parse_proc_field(counters, "wchar", 10) + parse_proc_field(counters, "write_bytes", 10);
}

uint64_t read_cpu_time_ns(pid_t pid) {
  clockid_t clock{};
  timespec cpu_time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &cpu_time) != 0) return 0;
  return cpu_time.tv_sec * uint64_t{1'000'000'000} + cpu_time.tv_nsec;
}

bool is_syncing_files(pid_t pid) {
  constexpr std::array<long, 5> kSyncCalls{SYS_fsync, SYS_fdatasync, SYS_msync, SYS_sync, SYS_syncfs};
  return std::ranges::any_of(list_directory(std::format("/proc/{}/task", pid)), [&](const fs::path& thread) {
    const std::string system_call = read_proc_file(pid, std::format("task/{}/syscall", thread.filename().string()));
    return std::ranges::count(kSyncCalls, std::strtol(system_call.c_str(), nullptr, 10)) > 0;
  });
}

uint64_t UsageCounter::sample_increase(const std::vector<Process>& processes) {
  std::map<pid_t, uint64_t> values;
  uint64_t increase = 0;
  for (const Process& process : processes) {
    const uint64_t value = values[process.pid] = read_counter_(process.pid);
    if (previous_values_) increase += value - std::min(value, (*previous_values_)[process.pid]);
  }
  previous_values_ = std::move(values);
  return increase;
}

}  // namespace cuwarden::supervise
