#include "supervise/process/process_tree.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <format>

#include "base/text.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {

std::vector<Process> list_job_processes(pid_t supervisor_pid) {
  std::vector<Process> processes = list_descendants(supervisor_pid);
  std::erase_if(processes, [&](const Process& process) { return process.session_id == supervisor_pid; });
  return processes;
}

bool has_job_children() {
  const pid_t self = getpid();
  // The file is missing from kernels without CONFIG_PROC_CHILDREN.
  const std::vector<std::string> children =
      split_string(read_proc_file(self, std::format("task/{}/children", self)), ' ');
  return children.empty() ||
         std::ranges::any_of(children, [&](const std::string& child) { return getsid(std::stoi(child)) != self; });
}

void kill_processes(const ProcessLister& list_processes) {
  std::vector<Process> remaining, killed;
  const auto kill_remaining = [&] {
    remaining = list_processes();
    for (const Process& process : remaining) {
      const bool is_new = std::ranges::count(killed, process.pid, &Process::pid) == 0;
      if (kill(process.pid, SIGKILL) == 0 && is_new) killed.push_back(process);
    }
    return remaining.empty();
  };
  wait_until(kill_remaining, kExitTimeout);
  if (!killed.empty()) log_message("sent SIGKILL to " + format_all_processes(killed));
  report_unkillable(remaining);
}

void report_unkillable(const std::vector<Process>& processes) {
  if (processes.empty()) return;
  log_message("could not kill " + format_all_processes(processes) +
              ": blocked in the kernel, or owned by another user. It may still hold a GPU. Next: cuwarden status");
}

}  // namespace cuwarden::supervise
