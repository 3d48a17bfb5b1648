// Reads /proc and /sys, where any file may be missing, inaccessible or removed concurrently. Such a file reads as
// empty.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "core/address_range.h"

namespace cuwarden {

struct ProcessStat {
  pid_t pid = 0;
  std::string name;
  char state = 0;
  pid_t parent_pid = 0;
  pid_t session_id = 0;
  uint32_t flags = 0;  // the kernel's PF_* bits
  int thread_count = 0;
  uint64_t start_ticks = 0;  // clock ticks since boot; with `pid`, identifies the process

  bool is_fork_without_exec() const { return (flags & 0x40) != 0; }  // PF_FORKNOEXEC
  bool is_stopped() const { return state == 'T' || state == 't'; }
  // A process is in state Z once its main thread has exited, while its other threads may still hold a GPU.
  bool is_dead() const { return (state == 'Z' || state == 'X') && thread_count <= 1; }
};

// One line of /proc/PID/maps.
struct MemoryMapping {
  AddressInterval addresses;
  std::string permissions;  // "r-xp"
  std::string path;         // or a name such as "[heap]"; empty for anonymous memory
};

std::optional<ProcessStat> parse_process_stat(std::string_view stat);

// Returns the remainder of the line that starts with `key`, such as "Uid:", without leading whitespace.
std::string_view find_field_value(std::string_view text, std::string_view key);

// Parses the number after "`name`:" in a file such as "status" or "io". Returns 0 if there is no such line.
uint64_t parse_proc_field(std::string_view text, std::string_view name, int base);

// The bit of `signal` in the signal masks of "status".
constexpr uint64_t get_signal_bit(int signal) { return uint64_t{1} << (signal - 1); }

std::string read_system_file(const fs::path& path);  // without the final newline
std::string read_link_target(const fs::path& path);
bool is_present(const fs::path& path);

// Returns "/proc". In a PID namespace that has not mounted its own /proc, the pids there belong to other processes, so
// it returns a path without entries. The functions below take another `root` to read a fake /proc.
const char* get_procfs_root();

std::string read_proc_file(pid_t pid, std::string_view name, const fs::path& root = get_procfs_root());
// Splits "cmdline" or "environ" at each NUL.
std::vector<std::string> read_proc_strings(pid_t pid, std::string_view name, const fs::path& root = get_procfs_root());
std::vector<MemoryMapping> read_memory_mappings(pid_t pid, const fs::path& root = get_procfs_root());
std::optional<ProcessStat> read_process_stat(pid_t pid, const fs::path& root = get_procfs_root());

// These omit zombies. list_descendants() returns parents before their children.
std::optional<ProcessStat> read_process(pid_t pid, const fs::path& root = get_procfs_root());
std::vector<ProcessStat> list_all_processes(const fs::path& root = get_procfs_root());
std::vector<ProcessStat> list_descendants(pid_t ancestor_pid, const fs::path& root = get_procfs_root());

// Returns false once `process` has exited, even if its pid has been reused.
bool is_running(const ProcessStat& process, const fs::path& root = get_procfs_root());

std::chrono::nanoseconds get_process_age(const ProcessStat& process);

}  // namespace cuwarden
