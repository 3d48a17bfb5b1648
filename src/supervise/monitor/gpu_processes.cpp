#include "supervise/monitor/gpu_processes.h"

#include <algorithm>
#include <format>

#include "supervise/session/session.h"

namespace cuwarden::supervise {
namespace {

// The link has a prefix if the process is in a chroot. /dev/dxg is the GPU under WSL2.
bool has_open_gpu_device(pid_t pid) {
  return std::ranges::any_of(list_directory(std::format("/proc/{}/fd", pid)), [](const fs::path& descriptor) {
    std::error_code error;
    const fs::path file = fs::read_symlink(descriptor, error);
    const std::string name = file.filename();
    return file.parent_path().filename() == "dev" && (name.starts_with("nvidia") || name == "dxg");
  });
}

}  // namespace

GpuProcesses find_gpu_processes(const std::vector<Process>& processes, const TracedProcesses& traces) {
  GpuProcesses found;
  for (const Process& process : processes) {
    const std::string maps = read_proc_file(process.pid, "maps");
    const auto is_mapped = [&](const std::string& name) { return maps.find(name) != std::string::npos; };
    // `maps` may be unreadable, and a trace's pid may be that of another PID namespace. A fork inherits no trace.
    const auto traced = std::ranges::find_if(traces, [&](const TracedProcess& candidate) {
      return (candidate.alive && candidate.process && candidate.process->pid == process.pid) ||
             is_mapped(candidate.path.filename());
    });
    if (traced != traces.end()) {
      (traced->hung ? found.hung : found.active).push_back(process);
    } else if (is_mapped("/libcuda.so") && has_open_gpu_device(process.pid)) {
      const bool has_idle_agent = is_mapped(kAgentFile) && !is_mapped(trace::kTraceSuffix);
      if (has_idle_agent && read_process_stat(process.pid).value_or(Process{}).is_fork_without_exec()) {
        found.forked.push_back(process);
      } else if (!has_idle_agent || is_mapped("/dev/nvidia-uvm")) {
        // Otherwise it never initialized CUDA: nvidia-smi, for one, loads the driver and opens the devices.
        found.active.push_back(process);
      }
    }
  }
  return found;
}

std::set<pid_t> get_parent_pids(const TracedProcesses& traces) {
  std::set<pid_t> parent_pids;
  for (const TracedProcess& traced : traces) {
    if (traced.process) parent_pids.insert(traced.process->parent_pid);
  }
  return parent_pids;
}

std::vector<Process> find_launchers(const std::vector<Process>& processes, const std::set<pid_t>& parent_pids,
                                    pid_t program_pid, pid_t job_session) {
  std::map<pid_t, const Process*> processes_by_pid;
  for (const Process& process : processes) processes_by_pid[process.pid] = &process;
  std::set<pid_t> launcher_pids{program_pid};
  for (const pid_t parent_pid : parent_pids) {
    std::vector<pid_t> chain;
    for (pid_t pid = parent_pid; processes_by_pid.contains(pid); pid = processes_by_pid[pid]->parent_pid)
      chain.push_back(pid);
    if (!chain.empty() && (chain.back() == program_pid || processes_by_pid[chain.back()]->session_id == job_session)) {
      launcher_pids.insert(chain.begin(), chain.end());
    }
  }
  std::vector<Process> launchers = processes;
  std::erase_if(launchers, [&](const Process& process) { return !launcher_pids.contains(process.pid); });
  return launchers;
}

}  // namespace cuwarden::supervise
