#include "recover/step_executor.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <format>
#include <ranges>
#include <stdexcept>
#include <thread>

#include "base/subprocess.h"
#include "base/system.h"
#include "gpu/device/gpu_processes.h"
#include "gpu/system_files.h"
#include "recover/undo_log.h"

namespace cuwarden::recover {
namespace {

using gpu::GpuProcess;

// Defers signals until all changes are undone; they then have their usual effect.
class ScopedSignalBlock {
 public:
  ScopedSignalBlock() {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal_number : kInterruptSignals) sigaddset(&blocked, signal_number);
    for (const int signal_number : {SIGTSTP, SIGPIPE}) sigaddset(&blocked, signal_number);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_mask_);
  }
  ScopedSignalBlock(const ScopedSignalBlock&) = delete;
  ~ScopedSignalBlock() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

  static bool has_pending_interrupt() {
    sigset_t pending;
    sigpending(&pending);
    return std::ranges::any_of(kInterruptSignals, [&](int signal_number) {
      struct sigaction action{};
      sigaction(signal_number, nullptr, &action);
      return sigismember(&pending, signal_number) == 1 && action.sa_handler != SIG_IGN;  // as under nohup
    });
  }

 private:
  static constexpr std::array kInterruptSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};
  sigset_t previous_mask_{};
};

// The start time detects PID reuse.
bool has_process_exited(const GpuProcess& process) {
  const auto stat = gpu::read_process_stat(process.pid);
  return !stat || stat->start_ticks != process.start_time ||
         (stat->state == 'Z' && list_directory(gpu::get_process_directory(process.pid) / "task").size() <= 1);
}

StepResult terminate_processes(std::vector<GpuProcess> processes, const RecoveryOptions& options,
                               const Printer& print) {
  std::erase_if(processes,
                [](const GpuProcess& process) { return !process.service.empty() || has_process_exited(process); });
  for (const GpuProcess& process : processes) print("     terminating " + format_process_label(process));
  const auto grace_period = std::min<std::chrono::nanoseconds>(options.timeout, std::chrono::seconds(10));
  for (const int signal_number : {SIGTERM, SIGKILL}) {
    for (const GpuProcess& process : processes) {
      send_signal(process.pid, signal_number);
      if (process.stopped && signal_number == SIGTERM) send_signal(process.pid, SIGCONT);
    }
    const auto deadline =
        std::chrono::steady_clock::now() + (signal_number == SIGTERM ? grace_period : options.timeout);
    while (std::erase_if(processes, has_process_exited),
           !processes.empty() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }
  for (const GpuProcess& process : processes) print("     cannot be killed: " + format_process_label(process));
  return processes.empty() ? StepResult::done : StepResult::unrecoverable;
}

SubprocessResult run_command(Command command, const RecoveryOptions& options, const Printer& print) {
  print("     " + format_shell_command(command));
  command[0] = get_system_tool(command[0]);
  SubprocessResult result = run_subprocess({.argv = std::move(command), .timeout = options.timeout});
  if (!result.has_succeeded()) print("     it " + result.describe_termination());
  return result;
}

// Failed commands stay in `undo_log`, so that the next recovery retries them.
bool undo_changes(UndoLog& undo_log, const RecoveryOptions& options, const Printer& print) {
  std::vector<Command> failed;
  for (const Command& command : undo_log.get_entries() | std::views::reverse) {
    if (!run_command(command, options, print).has_succeeded()) failed.insert(failed.begin(), command);
  }
  undo_log.store_entries(failed);
  for (const Command& command : failed) print("     UNDO FAILED. As root, run: " + format_shell_command(command));
  return failed.empty();
}

bool is_gpu_idle(const gpu::Gpu& gpu, const Printer& print) {
  for (const auto& [process, minors] : gpu::scan_open_devices()) {
    if (!gpu.minor || !minors.contains(*gpu.minor)) continue;
    print("     the GPU is still held by " + format_process_label(process));
    return false;
  }
  return true;
}

StepResult apply_changes(const std::vector<SystemChange>& changes, const gpu::Gpu& gpu, UndoLog& undo_log,
                         const RecoveryOptions& options, const Printer& print) {
  for (const SystemChange& change : changes) {
    if (ScopedSignalBlock::has_pending_interrupt()) return StepResult::interrupted;
    if (change.needs_idle_gpu && !is_gpu_idle(gpu, print)) return StepResult::failed;
    if (!change.undo.empty()) {
      std::vector<Command> entries = undo_log.get_entries();
      entries.push_back(change.undo);
      undo_log.store_entries(std::move(entries));
    }
    const SubprocessResult result = run_command(change.apply, options, print);
    if (!result.has_succeeded())
      return result.termination == SubprocessResult::Termination::unkillable ? StepResult::unrecoverable
                                                                             : StepResult::failed;
  }
  return StepResult::done;
}

}  // namespace

StepResult execute_step(const Step& step, const gpu::Gpu& gpu, const RecoveryOptions& options, const Printer& print) {
  if (!options.execute || !step.blockers.empty())
    throw std::logic_error("execute_step() requires options.execute and a step without blockers");
  const std::vector<SystemChange> changes = list_step_changes(step, gpu);
  if (changes.empty()) return terminate_processes(step.processes, options, print);

  UndoLog undo_log;
  if (terminate_processes(step.processes, options, print) != StepResult::done) return StepResult::unrecoverable;
  const ScopedSignalBlock signal_block;
  StepResult result = StepResult::failed;
  try {
    result = apply_changes(changes, gpu, undo_log, options, print);
  } catch (const std::exception& error) {
    print(std::format("     {}", error.what()));
  }
  return undo_changes(undo_log, options, print) ? result : StepResult::unrecoverable;
}

bool replay_undo_log(const RecoveryOptions& options, const Printer& print) {
  UndoLog undo_log;
  const ScopedSignalBlock signal_block;
  return undo_changes(undo_log, options, print);
}

}  // namespace cuwarden::recover
