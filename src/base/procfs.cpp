#include "base/procfs.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/text.h"

namespace cuwarden {
namespace {

std::string read_file_or_empty(const fs::path& path, size_t max_bytes) {
  try {
    return read_file(path, max_bytes);
  } catch (const std::system_error&) {
    return {};
  }
}

// Removes the first field of `line`, and the spaces after it.
std::string_view consume_field(std::string_view& line) {
  const std::string_view field = line.substr(0, line.find(' '));
  line.remove_prefix(std::min(line.find_first_not_of(' ', field.size()), line.size()));
  return field;
}

MemoryMapping parse_memory_mapping(const std::string& text) {
  MemoryMapping mapping;
  char* dash = nullptr;
  mapping.addresses.begin = std::strtoull(text.c_str(), &dash, 16);
  if (*dash == '-') mapping.addresses.end = std::strtoull(dash + 1, nullptr, 16);
  std::string_view line = text;
  consume_field(line);
  mapping.permissions = consume_field(line);
  for (int count = 0; count < 3; ++count) consume_field(line);  // offset, device, inode
  mapping.path = line;
  return mapping;
}

}  // namespace

std::optional<ProcessStat> parse_process_stat(std::string_view stat) {
  // The name can contain spaces and parentheses.
  const size_t name_start = stat.find('(');
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string_view::npos || name_start > name_end) return {};
  std::vector<std::string> fields{std::string(stat.substr(0, name_start)),
                                  std::string(stat.substr(name_start + 1, name_end - name_start - 1))};
  for (size_t space_index = name_end + 1; space_index != std::string_view::npos && fields.size() < 22;) {
    const size_t start = space_index + 1;
    space_index = stat.find(' ', start);
    fields.emplace_back(stat.substr(start, space_index - start));
  }
  if (fields.size() < 22) return {};
  // Numbered as in proc(5).
  const auto parse_field = [&](size_t number) { return std::strtoull(fields[number - 1].c_str(), nullptr, 10); };
  return ProcessStat{.pid = static_cast<pid_t>(parse_field(1)),
                     .name = fields[1],
                     .state = fields[2][0],
                     .parent_pid = static_cast<pid_t>(parse_field(4)),
                     .session_id = static_cast<pid_t>(parse_field(6)),
                     .flags = static_cast<uint32_t>(parse_field(9)),
                     .thread_count = static_cast<int>(parse_field(20)),
                     .start_ticks = parse_field(22)};
}

std::string_view find_field_value(std::string_view text, std::string_view key) {
  while (!text.starts_with(key)) {
    const size_t line_end = text.find('\n');
    if (line_end == std::string_view::npos) return {};
    text.remove_prefix(line_end + 1);
  }
  const std::string_view value = text.substr(0, text.find('\n')).substr(key.size());
  return value.substr(std::min(value.find_first_not_of(" \t"), value.size()));
}

uint64_t parse_proc_field(std::string_view text, std::string_view name, int base) {
  return std::strtoull(std::string(find_field_value(text, std::string(name) + ':')).c_str(), nullptr, base);
}

std::string read_system_file(const fs::path& path) {
  std::string text = read_file_or_empty(path, size_t{1} << 20);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string read_link_target(const fs::path& path) {
  std::error_code ignored;
  return fs::read_symlink(path, ignored);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

const char* get_procfs_root() {
  static const char* const root = read_link_target("/proc/self") == std::to_string(getpid()) ? "/proc" : "/dev/null";
  return root;
}

std::string read_proc_file(pid_t pid, std::string_view name, const fs::path& root) {
  return read_file_or_empty(root / std::to_string(pid) / name, size_t{64} << 20);
}

std::vector<std::string> read_proc_strings(pid_t pid, std::string_view name, const fs::path& root) {
  return split_string(read_proc_file(pid, name, root), '\0');
}

std::vector<MemoryMapping> read_memory_mappings(pid_t pid, const fs::path& root) {
  const std::vector<std::string> lines = split_string(read_proc_file(pid, "maps", root), '\n');
  std::vector<MemoryMapping> mappings(lines.size());
  std::ranges::transform(lines, mappings.begin(), parse_memory_mapping);
  return mappings;
}

std::optional<ProcessStat> read_process_stat(pid_t pid, const fs::path& root) {
  return parse_process_stat(read_proc_file(pid, "stat", root));
}

std::optional<ProcessStat> read_process(pid_t pid, const fs::path& root) {
  std::optional<ProcessStat> process = read_process_stat(pid, root);
  return process && !process->is_dead() ? process : std::nullopt;
}

std::vector<ProcessStat> list_all_processes(const fs::path& root) {
  std::vector<ProcessStat> processes;
  for (const fs::path& path : list_directory(root)) {
    const pid_t pid = std::strtol(path.filename().c_str(), nullptr, 10);
    if (auto process = pid > 0 ? read_process(pid, root) : std::nullopt) processes.push_back(std::move(*process));
  }
  return processes;
}

std::vector<ProcessStat> list_descendants(pid_t ancestor_pid, const fs::path& root) {
  std::multimap<pid_t, ProcessStat> by_parent;
  for (const ProcessStat& process : list_all_processes(root)) by_parent.emplace(process.parent_pid, process);
  std::vector<ProcessStat> found;
  const auto append_children = [&](pid_t parent) {
    while (auto child = by_parent.extract(parent)) found.push_back(std::move(child.mapped()));
  };
  append_children(ancestor_pid);
  for (size_t next = 0; next < found.size(); ++next) append_children(found[next].pid);
  return found;
}

bool is_running(const ProcessStat& process, const fs::path& root) {
  const std::optional<ProcessStat> current = read_process(process.pid, root);
  return current && current->start_ticks == process.start_ticks;
}

std::chrono::nanoseconds get_process_age(const ProcessStat& process) {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec) -
         std::chrono::milliseconds(process.start_ticks * 1000 / sysconf(_SC_CLK_TCK));
}

}  // namespace cuwarden
