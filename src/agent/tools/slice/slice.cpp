#include "agent/tools/slice/slice.h"

#include <bit>
#include <map>

#include "agent/tools/slice/sliced_launch.h"
#include "agent/tools/slice/submission_lock.h"

namespace cuwarden::agent::slice {
namespace {

using trace::SliceFailureReason;

// A kernel or a graph, in one context.
struct SliceState {
  std::shared_ptr<DurationEstimator> estimator = std::make_shared<DurationEstimator>();
  std::once_flag loaded;
  CUfunction function = nullptr;
  std::once_flag compiled;
  std::variant<SliceFailureReason, SlicedKernelModule> sliced_kernel = SliceFailureReason::no_ptx;
};

struct SliceRegistry {
  std::mutex mutex;
  std::map<const void*, std::map<Context*, std::shared_ptr<SliceState>>> by_handle;
};

auto& slice_registry = make_immortal<SliceRegistry>();

std::shared_ptr<SliceState> get_slice_state(const void* handle, Context* context) {
  const std::lock_guard lock(slice_registry.mutex);
  auto& state = slice_registry.by_handle[handle][context];
  if (!state) state = std::make_shared<SliceState>();
  return state;
}

// Loading, and perhaps compiling, must happen before the timer starts.
CUfunction load_function(CUfunction handle) {
  const char* name = nullptr;
  CUfunction function = handle;
  if (DRIVER(cuFuncGetName)(&name, handle) != CUDA_SUCCESS) {
    DRIVER(cuKernelGetFunction)(&function, reinterpret_cast<CUkernel>(handle));
  }
  DRIVER(cuFuncLoad)(function);
  return function;
}

// 0 if the driver is going to reject the launch.
uint64_t query_wave_size(CUfunction function, const trace::Operation& launch, CUdevice device) {
  constexpr uint32_t kMaxRows = 65535;
  if (launch.grid[0] > INT32_MAX || launch.grid[1] > kMaxRows || launch.grid[2] > kMaxRows) return 0;
  if (get_volume(launch.grid) == 0 || get_volume(launch.block) == 0 || get_volume(launch.block) > INT32_MAX) return 0;
  int blocks = 0;
  DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&blocks, function, get_volume(launch.block), launch.shared_bytes);
  return static_cast<uint64_t>(blocks) * query_device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
}

uint64_t compute_signature(const Launch& launch) {
  uint64_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(launch.arguments.data()), launch.arguments.size()});
  for (const uint64_t size : {get_volume(launch.operation.grid), get_volume(launch.operation.block)})
    hash = mix_hash(hash, size);
  return hash;
}

CUresult launch_unsliced(const Submit& submit, Stream& stream, const trace::Operation& operation,
                         const SliceState& state, uint64_t signature, uint64_t waves, SliceFailureReason reason) {
  auto timer = std::make_unique<LaunchTimer>(stream, operation, state.estimator, signature);
  timer->reason = reason;
  const auto in_context = [&](const auto& step) {
    const ScopedContext current(stream.context->handle);
    step();
  };
  in_context([&] { timer->start_interval(); });
  const CUresult result = submit();
  if (result != CUDA_SUCCESS) return result;
  in_context([&] { timer->end_interval(waves, 1); });
  defer_collection(*stream.context, std::move(timer));
  return result;
}

const SlicedKernelModule* get_sliced_kernel(SliceState& state, const Launch& launch, const Context& context) {
  std::call_once(state.compiled, [&] {
    const auto source = find_module_image(launch.function);
    if (source)
      state.sliced_kernel = SlicedKernelModule::compile_and_load(state.function, launch.kernel.name, *source, context);
  });
  return std::get_if<SlicedKernelModule>(&state.sliced_kernel);
}

CUresult launch_within_budget(Call& call, Stream& stream, const Launch& launch, const Submit& submit) {
  const uint64_t budget = get_process().settings.slice;
  const uint64_t blocks = get_volume(launch.operation.grid);
  Context& context = *stream.context;
  const auto state = get_slice_state(launch.function, &context);
  std::call_once(state->loaded, [&] {
    const ScopedContext current(context.handle);
    state->function = load_function(launch.function);
  });

  const uint64_t wave_size = budget != 0 ? query_wave_size(state->function, launch.operation, context.device) : blocks;
  if (wave_size == 0) return submit();
  const uint64_t waves = count_waves(blocks, wave_size);
  const uint64_t signature = budget != 0 ? compute_signature(launch) : std::bit_width(blocks);
  const DurationEstimator::Estimate estimate = state->estimator->estimate_duration(signature, waves, call.time);
  const bool fits = waves == 1 || (estimate.is_exact && estimate.wave_time * waves <= budget) ||
                    (!estimate.needs_probe && waves <= get_waves_per_slice(budget, estimate.wave_time));

  SliceFailureReason reason = check_launch_attributes(launch.config).value_or(SliceFailureReason::underestimated);
  if (!fits && reason == SliceFailureReason::underestimated) {
    const ScopedContext current(context.handle);
    const ScopedRelaxedCaptureMode relaxed;
    if (const SlicedKernelModule* sliced_kernel = get_sliced_kernel(*state, launch, context)) {
      SlicedLaunch sliced_launch(call, stream, launch, *sliced_kernel, wave_size);
      if (const auto result = sliced_launch.submit_slices(estimate, state->estimator, signature)) return *result;
      reason = SliceFailureReason::unsupported;
    } else {
      reason = std::get<SliceFailureReason>(state->sliced_kernel);
    }
  }
  return estimate.needs_timing ? launch_unsliced(submit, stream, launch.operation, *state, signature, waves, reason)
                               : submit();
}

// A graph is never sliced. Under --slice it is timed.
CUresult launch_timed_graph(Call& call, Stream* stream, CUgraphExec graph, const trace::Operation& replay,
                            const Submit& submit) {
  if (get_process().settings.slice == 0 || stream == nullptr) return submit();
  const auto state = get_slice_state(graph, stream->context);
  const uint64_t signature = mix_hash(replay.graph, 0);
  if (!state->estimator->estimate_duration(signature, 1, call.time).needs_timing) return submit();
  return launch_unsliced(submit, *stream, replay, *state, signature, 1, SliceFailureReason::in_graph);
}

void unload_sliced_kernels(std::span<const void* const> handles) {
  if (get_process().settings.slice == 0) {
    // No sliced kernels exist, and without the module registry it is unknown which kernels were the module's.
    const std::lock_guard lock(slice_registry.mutex);
    return slice_registry.by_handle.clear();
  }
  for (const void* handle : handles) {
    std::unique_lock lock(slice_registry.mutex);
    const auto states = slice_registry.by_handle.extract(handle);
    lock.unlock();
    if (!states) continue;
    for (const auto& [context, state] : states.mapped()) {
      const auto* sliced_kernel = std::get_if<SlicedKernelModule>(&state->sliced_kernel);
      if (sliced_kernel == nullptr || !context->usable) continue;
      const ScopedContext current(context->handle);
      sliced_kernel->unload_module();
    }
  }
}

class SliceTool final : public Tool {
 public:
  void configure(const trace::Settings& settings) override {
    if (settings.slice == 0) return;
    retain_module_code(RetainedCode::ptx);
    set_subscribed(ToolDomain::operations, true);
  }

  void on_context_create(Context& context) override {
    if (context.watchdog) set_subscribed(ToolDomain::operations, true);
  }
  void on_poll(Context& context) override { collect_timings(context); }
  void before_context_destroy(Context& context) override { collect_timings(context); }
  void before_module_unload(std::span<const void* const> handles) override { unload_sliced_kernels(handles); }

  void begin_operation(const Stream* stream) override {
    if (get_process().settings.slice != 0 && stream != nullptr) begin_submission(*stream);
  }
  void end_operation(const Stream* stream) override {
    if (get_process().settings.slice != 0 && stream != nullptr) end_submission();
  }

  CUresult launch_kernel(Call& call, Stream* stream, const Launch& launch, const Submit& next) override {
    const bool needs_timing = stream != nullptr && (get_process().settings.slice != 0 || stream->context->watchdog);
    return needs_timing ? launch_within_budget(call, *stream, launch, next) : next();
  }
  CUresult launch_graph(Call& call, Stream* stream, CUgraphExec graph, const trace::Operation& replay,
                        const Submit& next) override {
    return launch_timed_graph(call, stream, graph, replay, next);
  }
};

}  // namespace

Tool& get_tool() {
  static constinit SliceTool tool;
  return tool;
}

}  // namespace cuwarden::agent::slice
