#include "supervise/monitor/stack_sampler.h"

#include <elfutils/libdwfl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <format>
#include <memory>
#include <sstream>

namespace cuwarden::supervise {
namespace {

constexpr size_t kMaxSampledFrames = 64;

// The kernel restarts these system calls transparently. Others, such as epoll_wait or a long write, would return early.
bool can_pause_thread(pid_t pid, uint32_t tid) {
  std::istringstream call(read_proc_file(pid, std::format("task/{}/syscall", tid)));
  if (call.str().starts_with("running")) return true;
  long number = 0;
  uint64_t first_argument = 0;
  if (!(call >> number >> std::hex >> first_argument)) return false;
  std::error_code error;
  switch (number) {
    case SYS_read: return !fs::is_socket(std::format("/proc/{}/fd/{}", pid, first_argument), error);
#ifdef __x86_64__
    case SYS_pause:
    case SYS_poll:
    case SYS_select:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_futex:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_wait4:
    case SYS_waitid: return true;
    default: return false;
  }
}

// Unlike PTRACE_ATTACH, which libdwfl would use, this sends no SIGSTOP that the process or its parent could observe.
class ScopedThreadPause {
 public:
  explicit ScopedThreadPause(pid_t tid) : tid_(tid) {
    if (ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) != 0 || ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr) != 0)
      return;
    siginfo_t stop{};
    const auto has_stopped = [&] {
      return waitid(P_PID, tid, &stop, WSTOPPED | WNOHANG | __WALL) != 0 || stop.si_pid != 0;
    };
    is_paused_ = wait_until(has_stopped, 1s) && stop.si_pid != 0;
    // It may have stopped for the delivery of a signal, which must be reinjected.
    if (is_paused_ && stop.si_status >> 8 == 0) signal_ = stop.si_status;
  }
  ScopedThreadPause(const ScopedThreadPause&) = delete;
  ~ScopedThreadPause() { ptrace(PTRACE_DETACH, tid_, nullptr, signal_); }

  explicit operator bool() const { return is_paused_; }

 private:
  pid_t tid_;
  long signal_ = 0;
  bool is_paused_ = false;
};

int append_frame_address(Dwfl_Frame* frame, void* output) {
  auto& addresses = *static_cast<std::vector<uint64_t>*>(output);
  Dwarf_Addr address = 0;
  bool is_exact_pc = false;
  if (!dwfl_frame_pc(frame, &address, &is_exact_pc)) return DWARF_CB_ABORT;
  addresses.push_back(is_exact_pc ? address + 1 : address);  // each is interpreted as a return address
  return addresses.size() < kMaxSampledFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

void add_host_module(std::vector<trace::HostModule>& modules, Dwfl* process, uint64_t address) {
  if (std::ranges::any_of(modules, [&](const auto& known) { return known.begin <= address && address < known.end; }))
    return;
  Dwfl_Module* module = dwfl_addrmodule(process, address);
  trace::HostModule found;
  if (module == nullptr || dwfl_module_getelf(module, &found.bias) == nullptr) return;
  found.path = dwfl_module_info(module, nullptr, &found.begin, &found.end, nullptr, nullptr, nullptr, nullptr);
  modules.push_back(std::move(found));
}

int skip_debug_file_lookup(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word, char**) {
  return -1;
}

}  // namespace

void add_live_stacks(incident::JobProcess& job_process, const TracedProcess& traced) {
  const auto& threads = traced.status.threads;
  if (!traced.process || std::ranges::all_of(threads, &trace::Thread::in_driver)) return;
  const pid_t pid = traced.process->pid;
  static const Dwfl_Callbacks callbacks{.find_elf = dwfl_linux_proc_find_elf, .find_debuginfo = skip_debug_file_lookup};
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> process(dwfl_begin(&callbacks), dwfl_end);
  if (!process || dwfl_linux_proc_report(process.get(), pid) != 0 ||
      dwfl_report_end(process.get(), nullptr, nullptr) != 0 ||
      dwfl_linux_proc_attach(process.get(), pid, /*assume_ptrace_stopped=*/true) != 0) {
    return;
  }
  for (const trace::Thread& thread : threads) {
    if (thread.in_driver || !can_pause_thread(pid, thread.tid)) continue;
    std::vector<uint64_t> addresses;
    if (const ScopedThreadPause pause{static_cast<pid_t>(thread.tid)})
      dwfl_getthread_frames(process.get(), thread.tid, append_frame_address, &addresses);
    for (const uint64_t address : addresses) add_host_module(job_process.modules, process.get(), address - 1);
    if (!addresses.empty()) job_process.live_stacks[thread.tid].return_addresses = std::move(addresses);
  }
}

}  // namespace cuwarden::supervise
