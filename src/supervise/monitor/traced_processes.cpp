#include "supervise/monitor/traced_processes.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <format>
#include <numeric>
#include <ranges>

#include "base/text.h"
#include "gpu/device/gpu.h"
#include "trace/mpi_environment.h"
#include "trace/session.h"

namespace cuwarden::supervise {
namespace {

constexpr int kMaxRetainedTraces = 8;            // per category
constexpr int kMaxRetainedSanitizerTraces = 64;  // each program of a test suite may have its own findings
constexpr size_t kMaxUncheckedKernels = 256;
constexpr Duration kMarkerValidityPeriod = 3s;

// A read lease fails while a writer has the file mapped. Unlike a test of the pid, that is also correct for a process
// that called exec, or that is in another PID namespace.
bool is_trace_mapped(const TracedProcess& traced) {
  const Fd file(open(traced.path.c_str(), O_RDONLY | O_CLOEXEC));
  fcntl(file.get(), F_SETSIG, SIGURG);  // sent if a writer breaks the lease; ignored by default, unlike SIGIO
  if (!file || fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) return false;
  return errno == EAGAIN || kill(traced.status.pid, 0) == 0;
}

bool try_read_status(TracedProcess& traced) {
  auto status = trace::read_status(traced.path);
  if (status) traced.status = std::move(*status);
  return status.has_value();
}

void add_coverage(trace::Coverage& total, const trace::Status& status) {
  total.guard += status.guard;
  total.verification_counters += status.verification_counters;
  total.sanitizer += status.sanitizer_counters;
  total.slice_candidates += status.rewrite_counters.slice_candidates;
  total.slice_overruns += status.rewrite_counters.slice_overruns;
}

void add_unchecked_kernels(std::map<std::string, trace::UncheckedReason>& kernels, const TracedProcess& traced) {
  // A snapshot is expensive, and the agent names no kernel for these two reasons.
  auto counts = traced.status.sanitizer_counters.unchecked_launches;
  counts[std::to_underlying(trace::UncheckedReason::over_budget)] = 0;
  counts[std::to_underlying(trace::UncheckedReason::not_selected)] = 0;
  if (std::reduce(counts.begin(), counts.end()) == 0 || !trace::read_status(traced.path)) return;
  trace::Snapshot snapshot = trace::read_snapshot(traced.path);
  for (const trace::Diagnostic& diagnostic : snapshot.diagnostics) {
    const auto* unchecked = std::get_if<trace::UncheckedKernel>(&diagnostic);
    if (unchecked != nullptr && kernels.size() < kMaxUncheckedKernels)
      kernels.emplace(snapshot.kernels[unchecked->kernel].name, unchecked->reason);
  }
}

void remove_process_files(const TracedProcess& traced) {
  for (const char* suffix : {trace::kTraceSuffix, trace::kDumpSuffix, trace::kTriggerSuffix})
    unlink(traced.get_sibling_path(suffix).c_str());
  if (traced.status.diagnostic_count == 0) return;
  // The cubins, whose names are PID-START.KERNEL.cubin.
  for (const fs::path& file : list_directory(traced.path.parent_path())) {
    if (file.stem().stem() == traced.path.stem()) unlink(file.c_str());
  }
}

void update_traced_process(TracedProcess& traced, bool was_suspended) {
  const std::optional<Process> current = traced.process ? read_process(traced.process->pid) : std::nullopt;
  const bool has_exited = traced.process && (!current || current->start_ticks != traced.process->start_ticks);
  // Test this first, so that the status read for an exited process is its final one.
  traced.alive = !has_exited && is_trace_mapped(traced);
  traced.alive &= try_read_status(traced);
  if (!traced.alive && traced.job_process.exit_time == 0)
    traced.job_process.exit_time = Clock::now().time_since_epoch() / 1ns;

  if (was_suspended || (current && current->is_stopped())) traced.stall_detector.reset_baseline(Clock::now());
  // Markers that the agent no longer polls are stale, unless a thread is blocked in the same driver.
  const bool are_markers_current = Clock::now() - to_time_point(traced.status.heartbeat) < kMarkerValidityPeriod;
  const bool can_detect_stall =
      traced.alive && (are_markers_current || std::ranges::any_of(traced.status.threads, &trace::Thread::in_driver));
  const std::optional<Stall> stall =
      can_detect_stall ? traced.stall_detector.find_oldest_stall(traced.status) : std::nullopt;
  if (!stall || !traced.stall || stall->start_time != traced.stall->start_time) traced.stalled_operation.reset();
  traced.stall = stall;
}

}  // namespace

void TracedProcesses::refresh_statuses(const std::function<void(const TracedProcess&)>& on_new) {
  const Time now = Clock::now();
  const bool was_suspended = now - std::exchange(refresh_time_, now) > max_refresh_interval_;
  std::set<fs::path> known_paths;
  for (TracedProcess& traced : traces_) {
    known_paths.insert(traced.path);
    if (traced.alive) update_traced_process(traced, was_suspended);
  }
  for (const fs::path& path : list_directory(session_directory_)) {
    if (path.extension() != trace::kTraceSuffix || known_paths.contains(path)) continue;
    TracedProcess traced{.path = path};
    if (!try_read_status(traced)) continue;
    const pid_t pid = traced.status.pid;
    // If it is in another PID namespace, its pid identifies a different process here.
    const std::string maps = read_proc_file(pid, "maps");
    if (maps.empty() || maps.find(path.filename()) != std::string::npos) traced.process = read_process(pid);
    traced.job_process = {.pid = pid,
                          .name = traced.process ? traced.process->name : "",
                          .rank = trace::find_rank(read_proc_strings(pid, "environ"))};
    update_traced_process(traced, was_suspended);
    if (on_new) on_new(traced);
    const auto get_start_time = [](const TracedProcess& other) { return other.status.start_time; };
    const auto position = std::ranges::upper_bound(traces_, get_start_time(traced), {}, get_start_time);
    traces_.insert(position, std::move(traced));
  }
}

void TracedProcesses::prune_exited_processes() {
  // Counted separately, so that clean processes cannot evict one with a failure or warning.
  int clean_count = 0, failure_count = 0, warning_count = 0, sanitizer_count = 0;
  const auto should_retain = [&](const TracedProcess& traced) {
    const trace::Status& status = traced.status;
    if (status.fault_time != 0) return !traced.is_fault_closed();
    if (status.diagnostic_count > 0 && status.sanitizer_counters.checked_launches > 0)
      return ++sanitizer_count <= kMaxRetainedSanitizerTraces || traced.reported_diagnostic_count == 0;
    const bool has_warning = status.rejected_launches > 0 || status.diagnostic_count > 0;
    return ++(has_warning               ? warning_count
              : status.failed_calls > 0 ? failure_count
                                        : clean_count) <= kMaxRetainedTraces;
  };
  for (size_t index = traces_.size(); index-- > 0;) {
    const TracedProcess& traced = traces_[index];
    if (traced.alive || should_retain(traced)) continue;
    add_unchecked_kernels(pruned_unchecked_kernels_, traced);
    remove_process_files(traced);
    add_coverage(pruned_coverage_, traced.status);
    traces_.erase(traces_.begin() + index);
  }
}

trace::Coverage TracedProcesses::get_coverage() const {
  trace::Coverage total = pruned_coverage_;
  for (const TracedProcess& traced : traces_) add_coverage(total, traced.status);
  return total;
}

incident::SanitizerCoverage TracedProcesses::read_sanitizer_coverage() const {
  incident::SanitizerCoverage coverage{get_coverage().sanitizer, pruned_unchecked_kernels_};
  for (const TracedProcess& traced : traces_) add_unchecked_kernels(coverage.unchecked_kernels, traced);
  return coverage;
}

fs::path TracedProcesses::prepare_evidence_directory() const {
  const auto is_excluded = [](const TracedProcess& traced) {
    return traced.is_fault_closed() || traced.is_fault_deferred();
  };
  if (std::ranges::none_of(traces_, is_excluded)) return session_directory_;
  const fs::path view_directory = session_directory_ / "evidence";
  fs::remove_all(view_directory);
  fs::create_directory(view_directory);
  for (const TracedProcess& traced : traces_) {
    if (is_excluded(traced)) continue;
    for (const fs::path& file : {traced.path, traced.get_sibling_path(trace::kDumpSuffix)})
      fs::create_symlink(file, view_directory / file.filename());
  }
  return view_directory;
}

void wait_for_dumps(const fs::path& session_directory, const std::function<bool()>& should_cancel) {
  TracedProcesses traces(session_directory);
  const auto is_done = [&] {
    traces.refresh_statuses();
    return std::ranges::none_of(traces, &TracedProcess::is_dumping) || should_cancel();
  };
  wait_until(is_done, kDumpTimeout);
}

std::string format_device_label(const trace::Context& device) {
  return std::format("{} ({})", device.name.get_view(), gpu::normalize_pci_address(device.pci.get_view()));
}

std::string describe_gpu_usage(const TracedProcesses& traces) {
  std::map<std::string, uint64_t> bytes_by_gpu;
  for (const TracedProcess& traced : traces) {
    if (!traced.alive) continue;
    const trace::Snapshot snapshot = trace::read_snapshot(traced.path);
    for (const trace::Context& gpu : snapshot.contexts) {
      uint64_t& bytes = bytes_by_gpu[format_device_label(gpu)];
      for (const trace::Allocation& allocation : snapshot.live) {
        using enum trace::MemoryKind;
        const bool is_external =
            allocation.kind == pinned || allocation.kind == registered || allocation.kind == imported;
        if (allocation.context == gpu.id && !is_external) bytes += allocation.size;
      }
    }
  }
  std::string text;
  for (const auto& [gpu, bytes] : bytes_by_gpu) {
    text += std::format("{}{} on {}", text.empty() ? "" : " and ", bytes > 0 ? format_bytes(bytes) : "a context", gpu);
  }
  return text;
}

}  // namespace cuwarden::supervise
