#include "agent/tools/sanitize/sanitize.h"

#include "agent/tools/sanitize/checked_graph.h"
#include "agent/tools/sanitize/findings.h"
#include "agent/tools/sanitize/pattern_fill.h"
#include "agent/tools/sanitize/pytorch_tensors.h"
#include "agent/tools/sanitize/quarantine.h"
#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

constexpr uint64_t kCountInterval = kSecond;

// Calls `visit` under the state's lock with the context's probe memory, if it has any.
void visit_probe_memory(const Context* context, const auto& visit) {
  const std::lock_guard lock(get_state().mutex);
  const auto found = get_state().probe_memories.find(context);
  if (found != get_state().probe_memories.end() && found->second) visit(*found->second);
}

class SanitizeTool final : public Tool {
 public:
  void configure(const trace::Settings& settings) override {
    is_enabled_ = settings.sanitize.is_any_enabled();
    if (!is_enabled_) return;
    retain_module_code(RetainedCode::ptx_and_cubins);
    for (const ToolDomain domain :
         {ToolDomain::operations, ToolDomain::waits, ToolDomain::allocations, ToolDomain::graphs})
      set_subscribed(domain, true);
  }

  void on_poll(Context& context) override {
    if (!is_enabled_ || !context.usable || is_fault_raised()) return;
    visit_probe_memory(&context, [&](ProbeMemory& memory) {
      process_records(memory, true);
      if (read_monotonic_clock() - count_time_ < kCountInterval) return;
      count_time_ = read_monotonic_clock();
      update_counts(memory);
    });
  }

  void after_wait(Call& call) override {
    if (call.get_context() != nullptr)
      visit_probe_memory(&call.get_context()->get_root(), [](ProbeMemory& memory) { process_records(memory, true); });
  }

  // A thread that holds the lock may be blocked in the driver until the fault is resolved.
  void on_fault() override {
    if (!is_enabled_) return;
    constexpr int kMaxAttemptCount = 100;
    std::unique_lock lock(get_state().mutex, std::defer_lock);
    for (int attempt = 0; attempt < kMaxAttemptCount && !lock.try_lock(); ++attempt) sleep_for(kMillisecond);
    if (!lock) return;
    for (const auto& [context, memory] : get_state().probe_memories) {
      if (memory && context->usable) process_records(*memory, false);
    }
  }

  void before_context_destroy(Context& context) override {
    if (!is_enabled_) return;
    const bool is_healthy = context.error == CUDA_SUCCESS;
    visit_probe_memory(&context, [&](ProbeMemory& memory) {
      process_records(memory, is_healthy);
      if (is_healthy) update_counts(memory);
    });
    if (is_healthy) release_pool_blocks(context);
  }

  void before_stream_destroy(const Stream& stream) override {
    if (is_enabled_) release_stream_blocks(stream);
  }

  void after_context_destroy(Context& context, Call&) override {
    if (!is_enabled_) return;
    drop_checked_graphs(context);
    drop_variants(context);
    drop_held_blocks(context);
    drop_fills(context);
    const std::lock_guard lock(get_state().mutex);
    drop_counts(context);
    get_state().probe_memories.erase(&context);
  }

  void before_module_unload(std::span<const void* const> handles) override {
    if (is_enabled_) unload_variants(handles);
  }

  void begin_operation(const Stream* stream) override {
    if (get_process().settings.sanitize.uninit) wait_for_fills(stream);
  }

  CUresult launch_kernel(Call& call, Stream* stream, const Launch& launch, const Submit& next) override {
    const auto checked =
        call.capturing ? std::unexpected(trace::UncheckedReason::graph_update) : launch_variant(call, stream, launch);
    const CUresult result = checked ? CUDA_SUCCESS : next();
    if (checked || result != CUDA_SUCCESS) return result;
    if (call.capturing) {
      record_captured_launch(call, launch);
    } else {
      const std::lock_guard lock(get_state().mutex);
      ++get_counters().unchecked_launches[std::to_underlying(checked.error())];
    }
    return result;
  }

  CUresult launch_graph(Call&, Stream* stream, CUgraphExec executable, const trace::Operation& replay,
                        const Submit& next) override {
    return launch_checked_graph(stream, executable, replay, next);
  }

  CUresult load_graph(Call& call, const GraphLoad& load, const Submit& next) override {
    return load_checked_graph(call, load, next);
  }

  void after_node_update(Call& call, CUgraphExec executable, CUgraphNode node,
                         const CUDA_KERNEL_NODE_PARAMS* launch) override {
    update_checked_node(call, executable, node, launch);
  }

  void before_graph_destroy(CUgraphExec executable) override { drop_checked_graph(executable); }

  CUresult allocate_memory(Call& call, const AllocationRequest& request, const Allocate& next) override {
    return allocate_padded_memory(call, request, next);
  }

  void after_allocation(Call& call, trace::MemoryKind kind) override {
    fill_recorded_allocation(call);
    // Expandable segments are mapped.
    if (kind == trace::MemoryKind::mapped) track_pytorch_tensors();
  }

  std::optional<CUresult> intercept_free(Call& call, CUdeviceptr address, CUstream stream) override {
    return prepare_free(call, address, stream);
  }

  std::optional<CUresult> release_memory() override {
    return release_held_blocks() ? std::optional(CUDA_SUCCESS) : std::nullopt;
  }

  void on_allocation_recorded(const trace::Allocation& allocation) override { add_recorded_allocation(allocation); }

  void on_free_recorded(const trace::Allocation& allocation) override {
    const std::lock_guard lock(get_state().mutex);
    get_state().buffers.free_buffer(allocation);
  }

 private:
  bool is_enabled_ = false;
  uint64_t count_time_ = 0;
};

}  // namespace

Tool& get_tool() {
  static constinit SanitizeTool tool;
  return tool;
}

}  // namespace cuwarden::agent::sanitize
