#include "supervise/process/process_list.h"

#include "base/text.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <format>

namespace cuwarden::supervise {

std::vector<Process> list_descendants_fast(pid_t root_pid) {
  const pid_t self = getpid();
  std::vector<Process> found;
  for (std::vector<pid_t> pending{root_pid}; !pending.empty();) {
    const pid_t pid = pending.back();
    pending.pop_back();
    const std::optional<Process> process = read_process(pid);
    const bool is_internal = process && (pid == self || process->session_id == self);
    if (!process || (is_internal && pid != root_pid)) continue;
    if (!is_internal) found.push_back(*process);
    for (const fs::path& thread : list_directory(std::format("/proc/{}/task", pid))) {
      for (const std::string& child :
           split_string(read_proc_file(pid, std::format("task/{}/children", thread.filename().string())), ' ')) {
        pending.push_back(std::stoi(child));
      }
    }
  }
  return found;
}

std::set<fs::path> list_mapped_libraries(pid_t pid) {
  std::set<fs::path> files;
  for (const MemoryMapping& mapping : read_memory_mappings(pid)) {
    if (mapping.permissions == "r-xp" && mapping.path.starts_with('/')) files.insert(mapping.path);
  }
  return files;
}

std::string format_first_processes(const std::vector<Process>& processes) {
  constexpr size_t kMaxListedProcesses = 5;
  if (processes.size() <= kMaxListedProcesses) return format_all_processes(processes);
  return std::format("{} and {} more",
                     format_all_processes({processes.begin(), processes.begin() + kMaxListedProcesses}),
                     processes.size() - kMaxListedProcesses);
}

std::string format_all_processes(const std::vector<Process>& processes) {
  std::string names;
  for (const Process& process : processes) {
    names += std::format("{}{} ({})", names.empty() ? "" : ", ", process.pid, process.name);
  }
  return names;
}

void set_process_title(const char* title) {
  prctl(PR_SET_NAME, title);
  const size_t capacity = read_proc_file(getpid(), "cmdline").size();
  if (capacity > 0) std::strncpy(program_invocation_name, title, capacity - 1);
}

}  // namespace cuwarden::supervise
