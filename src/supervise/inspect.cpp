#include "supervise/inspect.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <format>

#include "diagnose/diagnose.h"
#include "incident/collect/collect.h"
#include "report/report.h"
#include "supervise/monitor/stack_sampler.h"
#include "supervise/supervisor.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kInspectStallTimeout = 1s;

// A supervisor holds its session directory open, so this works for any value of its $TMPDIR.
std::optional<RunningJob> find_supervised_job(const Process& supervisor) {
  for (const fs::path& descriptor : list_directory(std::format("/proc/{}/fd", supervisor.pid))) {
    std::error_code error;
    const fs::path directory = fs::read_symlink(descriptor, error);
    const std::optional<pid_t> owner_pid = parse_session_owner(directory);
    if (!owner_pid || !fs::exists(directory, error)) continue;
    std::vector<std::string> command = read_proc_strings(*owner_pid, "cmdline");
    const auto separator = std::ranges::find(command, "--");
    if (*owner_pid == supervisor.parent_pid && separator != command.end() && command[1] == "run")
      command.erase(command.begin(), separator + 1);
    return RunningJob{*owner_pid, supervisor.pid, directory, command};
  }
  return {};
}

}  // namespace

std::vector<RunningJob> find_jobs(std::optional<pid_t> pid) {
  std::vector<RunningJob> jobs;
  for (const Process& process : list_all_processes()) {
    if (auto job = process.name == kSupervisorTitle ? find_supervised_job(process) : std::nullopt)
      jobs.push_back(std::move(*job));
  }
  if (!pid && jobs.empty())
    throw std::runtime_error("no job of yours is running under cuwarden. Start one with: cuwarden run -- COMMAND");
  if (!pid) return jobs;
  for (auto process = read_process(*pid); process; process = read_process(process->parent_pid)) {
    for (const RunningJob& job : jobs) {
      if (job.owner_pid == process->pid || job.supervisor_pid == process->pid) return {job};
    }
  }
  throw std::runtime_error(std::format(
      "process {} is not part of a job that you run under cuwarden. Without a PID, inspect shows them all", *pid));
}

std::string inspect_job(const RunningJob& job) {
  const Duration age = get_process_age(read_process(job.supervisor_pid).value_or(Process()));
  incident::Job job_info{.trigger = incident::Trigger::inspect,
                         .command = job.command,
                         .start_time = time(nullptr) - age / 1s,
                         .elapsed = age,
                         .stall_timeout = kInspectStallTimeout};
  TracedProcesses traces(job.session_directory);
  traces.refresh_statuses();
  for (const TracedProcess& traced : traces) {
    incident::JobProcess& job_process = job_info.processes.emplace_back(traced.job_process);
    if (!traced.alive) continue;
    add_live_stacks(job_process, traced);
    if (traced.process && traced.process->is_stopped()) {
      job_info.notes.push_back(
          std::format("Process {} is stopped, by Ctrl+Z or a debugger, so its state may be stale.", job_process.pid));
    }
  }
  return report::render_text(
      diagnose::diagnose_incident(incident::collect_incident(job.session_directory, std::move(job_info))));
}

std::string dump_and_terminate_job(const RunningJob& job) {
  const Fd request = open_file(job.session_directory / kDumpRequestFile, O_RDONLY | O_CREAT);
  struct stat file_status{};
  // Under sudo, the job's monitor must still be able to write the response.
  if (stat(job.session_directory.c_str(), &file_status) != 0 || fchown(request.get(), file_status.st_uid, -1) != 0)
    throw_errno("cannot create the dump request");
  write_all(open_file(job.session_directory / trace::kNotificationFifo, O_WRONLY | O_NONBLOCK).get(), "!",
            job.session_directory);

  wait_until(
      [&] {
        return (fstat(request.get(), &file_status) == 0 && file_status.st_nlink == 0) ||
               !read_process(job.supervisor_pid);
      },
      2 * kDumpTimeout);
  const std::string report = read_file(std::format("/proc/self/fd/{}", request.get()));
  if (report.empty())
    throw std::runtime_error(
        std::format("job {} returned no report: it has exited, or its supervisor is unresponsive", job.owner_pid));
  return report;
}

}  // namespace cuwarden::supervise
