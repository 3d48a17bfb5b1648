#include "agent/tools/verify/verify.h"

#include "agent/runtime/fault_state.h"
#include "agent/snapshot/snapshot_error.h"
#include "agent/tools/verify/mismatch.h"
#include "agent/tools/verify/sampler.h"
#include "agent/tools/verify/timeout_kernels.h"

namespace cuwarden::agent::verify {
namespace {

// Queued work, or the kernel itself, may be waiting for something that the program does only after this launch.
constexpr uint64_t kDrainTimeout = kSecond;
constexpr uint64_t kPollingTimeout = 250 * kMillisecond;
constexpr uint64_t kKernelTimeout = 10 * kSecond;

constexpr size_t kMaxRunCount = 8;

void increment_counter(uint64_t& counter) { ++std::atomic_ref(counter); }

void check_preconditions(const KernelInfo& kernel_info, const Launch& launch, const Context& context) {
  const code::KernelProperties& properties = kernel_info.properties;
  throw_if(!kernel_info.module || !kernel_info.module->has_all_globals, SkipReason::unreadable);
  throw_if(launch.arguments.size() < kernel_info.argument_bytes, SkipReason::unreadable);
  throw_if(get_process().header.truncated || get_process().header.has_internal_error, SkipReason::trace_incomplete);
  throw_if(properties.can_time_out, SkipReason::kernel_timeout);
  throw_if(properties.calls_printf, SkipReason::calls_printf);
  throw_if(properties.calls_device_runtime || is_device_heap_used(context), SkipReason::device_runtime);
  throw_if(properties.writes_surfaces, SkipReason::surfaces);
  throw_if(kernel_info.has_timed_out, SkipReason::long_running);
  throw_if(are_checks_paused(), SkipReason::not_drained);
}

std::vector<const Region*> list_root_regions(const KernelInfo& kernel_info, const Launch& launch,
                                             const MemoryMap& map) {
  std::vector<const Region*> roots;
  for (size_t offset = 0; offset + 8 <= launch.arguments.size(); offset += 8) {
    roots.push_back(map.find_argument_region(code::read_value<uint64_t>(launch.arguments, offset)));
  }
  // A packed struct may hold a pointer at any offset.
  for (size_t offset = 1; offset + 8 <= launch.arguments.size(); ++offset) {
    if (offset % 8 != 0) roots.push_back(map.find_region(code::read_value<uint64_t>(launch.arguments, offset)));
  }
  for (const GlobalVariable& global : kernel_info.module->globals) roots.push_back(map.find_region(global.address));
  std::erase(roots, nullptr);
  return roots;
}

class LaunchVerifier {
 public:
  LaunchVerifier(Call& call, const Stream& stream, const Launch& launch, KernelInfo& kernel_info, const Submit& submit)
      : executor_(call, stream), launch_(launch), kernel_info_(kernel_info), submit_(submit) {}

  CUresult run_verification() {
    trace::VerificationCounters& counters = get_process().header.verification_counters;
    std::optional<ExclusiveApiLock> exclusive_lock;
    try {
      check_preconditions(kernel_info_, launch_, executor_.context);
      exclusive_lock.emplace();
      compare_runs();
      increment_counter(counters.checked);
    } catch (const SnapshotError& error) {
      increment_counter(counters.skipped[std::to_underlying(error.reason)]);
    } catch (const std::exception&) {
      increment_counter(counters.skipped[std::to_underlying(SkipReason::insufficient_memory)]);
    }
    exclusive_lock.reset();
    return applied_result_ ? *applied_result_ : submit_();
  }

 private:
  void compare_runs() {
    if (!executor_.wait_for_all_contexts(kDrainTimeout,
                                         [] { throw_if(is_timeout_kernel_pending(), SkipReason::kernel_timeout); })) {
      pause_checks(kDrainTimeout);
      throw SnapshotError(SkipReason::not_drained);
    }
    const MemoryMap map(executor_.context);
    const std::vector<const Region*> roots = list_root_regions(kernel_info_, launch_, map);
    throw_if(roots.empty(), SkipReason::no_memory);
    MemorySnapshot snapshot(executor_, map, roots);

    std::vector<Checksums> runs = {run_kernel(snapshot)};
    const ChunkCopy first_results = snapshot.copy_chunks(snapshot.list_changed_chunks(runs[0]));
    runs.push_back(rerun_kernel(snapshot, runs[0]));
    if (runs[0] == runs[1]) return;

    std::optional<trace::ResultMismatch> mismatch =
        locate_mismatch(executor_, map, snapshot, first_results, list_differing_chunks(runs[0], runs[1]));
    if (!mismatch) return;
    increment_counter(get_process().header.verification_counters.differed);
    if (kernel_info_.reported.exchange(true)) return;
    // A race keeps giving different results. A hardware fault does not recur.
    try {
      while (runs.size() < kMaxRunCount && count_distinct_results(runs) < 3) {
        runs.push_back(rerun_kernel(snapshot, runs.back()));
      }
    } catch (const SnapshotError&) {
      if (is_fault_raised()) throw;  // otherwise the completed runs are sufficient
    }
    report_mismatch(*mismatch, runs, kernel_info_, launch_, executor_.context);
  }

  Checksums run_kernel(MemorySnapshot& snapshot) {
    const CUresult result = submit_();
    // The driver may need, for the kernel's code or stack, the memory that the snapshot holds.
    throw_if(result == CUDA_ERROR_OUT_OF_MEMORY, SkipReason::insufficient_memory);
    applied_result_ = result;
    check_cuda_result(result);
    if (!executor_.wait_for_stream(kernel_info_.properties.has_polling_loop ? kPollingTimeout : kKernelTimeout)) {
      kernel_info_.has_timed_out = true;
      throw SnapshotError(SkipReason::long_running);
    }
    // With dumps enabled, a faulting kernel can seem to end (wait/fault_barrier.h). The checksum kernel is the fence
    // behind it.
    Checksums checksums = snapshot.compute_checksums();
    snapshot.list_changed_chunks(checksums);  // throws, with this run applied, if it cannot be undone
    return checksums;
  }

  Checksums rerun_kernel(MemorySnapshot& snapshot, const Checksums& last) {
    const ChunkIndices changed = snapshot.list_changed_chunks(last);
    applied_result_.reset();
    snapshot.restore_chunks(changed);
    return run_kernel(snapshot);
  }

  StreamExecutor executor_;
  const Launch& launch_;
  KernelInfo& kernel_info_;
  const Submit& submit_;
  std::optional<CUresult> applied_result_;  // the result of the run whose effects are in memory, if any are
};

CUresult verify_launch(Call& call, Stream* stream, const Launch& launch, const Submit& submit) {
  Context* context = get_current_context(call.thread.streams);
  if (context == nullptr || context->error != CUDA_SUCCESS || is_fault_raised()) return submit();
  // A captured kernel is not checked, but what it will do in its graph affects the others.
  const std::shared_ptr<KernelInfo> kernel_info = get_kernel_info(launch, *context);
  const bool can_time_out = kernel_info->properties.can_time_out;
  if (can_time_out && call.capturing) graphs_can_time_out = true;
  if (can_time_out && stream != nullptr) record_timeout_kernel(*stream, launch.operation.sequence);
  if (stream == nullptr || stream->context != context) return submit();
  if (!take_sample(launch.operation.number, kernel_info->round)) return submit();
  const uint64_t start = read_monotonic_clock();
  const CUresult result = LaunchVerifier(call, *stream, launch, *kernel_info, submit).run_verification();
  charge_check_time(read_monotonic_clock() - start);
  return result;
}

class VerifyTool final : public Tool {
 public:
  void configure(const trace::Settings& settings) override {
    if (settings.verify == trace::Verify::off) return;
    is_api_lock_always_used = true;
    is_memory_map_enabled = true;
    retain_module_code(RetainedCode::ptx_and_cubins);
    set_subscribed(ToolDomain::operations, true);
  }

  CUresult launch_kernel(Call& call, Stream* stream, const Launch& launch, const Submit& next) override {
    return verify_launch(call, stream, launch, next);
  }

  // The kernels of a graph are not verified.
  CUresult launch_graph(Call&, Stream* stream, CUgraphExec, const trace::Operation& replay,
                        const Submit& next) override {
    increment_counter(get_process().header.verification_counters.graph_replays);
    if (stream != nullptr && graphs_can_time_out) record_timeout_kernel(*stream, replay.sequence);
    return next();
  }
};

}  // namespace

Tool& get_tool() {
  static constinit VerifyTool tool;
  return tool;
}

}  // namespace cuwarden::agent::verify
