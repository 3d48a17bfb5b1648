// A tool is an optional feature, such as --guard, that observes or replaces the program's calls. The layers below
// tools/ reach one only through this interface and allocator.h. hooks/tool_list.cpp lists the tools.
//
// Infrequent events go to every tool, whatever the settings. Frequent ones go only to the tools that have subscribed to
// their domain, so that without subscribers each costs one branch.
#pragma once

#include <bit>
#include <functional>
#include <optional>

#include "agent/runtime/arguments.h"
#include "agent/runtime/launch.h"
#include "agent/runtime/streams.h"

namespace cuwarden::agent {

class Call;

enum class ToolDomain { operations, waits, allocations, module_loads, graphs, count };

// Passes a call to the next tool, or to the driver.
using Submit = std::function<CUresult()>;
using LoadImage = std::function<CUresult(Bytes image)>;
// Allocates `size` bytes of the requested kind, and stores their address in AllocationRequest::address.
using Allocate = std::function<CUresult(size_t size)>;

struct AllocationRequest {
  trace::MemoryKind kind;
  size_t size;
  const CUdeviceptr& address;
  CUstream stream = nullptr;  // of a stream-ordered allocation; never 0
};

// The instantiation of a graph, or the update of an executable from one.
struct GraphLoad {
  const CUgraphExec& executable;  // an instantiation sets it
  CUgraph graph;
  bool is_update;
};

struct JitOptions {
  unsigned count = 0;
  CUjit_option* names = nullptr;
  void** values = nullptr;
};

// Never destroyed. Any thread may call any method.
class Tool {
 public:
  // Subscribes as `settings` require. Runs before process() exists.
  virtual void configure(const trace::Settings& settings) = 0;
  // At the end of the first successful cuInit.
  virtual void on_start() {}

  // At the context's first use, under the lock of the context registry.
  virtual void on_context_create(Context&) {}
  // Every 50 ms on the progress thread, under lock_handles(), except during a capture.
  virtual void on_poll(Context&) {}
  // Before a call that may destroy the context, and at exit.
  virtual void before_context_destroy(Context&) {}
  virtual void after_context_destroy(Context&, Call&) {}
  virtual void before_stream_destroy(const Stream&) {}
  // Before a GPU fault is reported. It must not call the driver, which may be writing a dump.
  virtual void on_fault() {}
  // `handles` are those that the module registry had for the module or library; none if it retains no code.
  virtual void before_module_unload(std::span<const void* const> /*handles*/) {}
  // Each returns nullopt unless the handle or the address is this tool's. The exporter may have other settings.
  virtual std::optional<CUresult> open_ipc_handle(Call&, CUdeviceptr& /*address*/, const CUipcMemHandle&) {
    return std::nullopt;
  }
  virtual std::optional<CUresult> close_ipc_handle(Call&, CUdeviceptr /*address*/) { return std::nullopt; }

  // ToolDomain::operations, in the order of the calls. The stream is null if it is capturing or untracked.
  virtual void before_launch(const Kernel&, const Arguments&) {}
  // Encloses, with end_operation(), the recording and submission of any operation that is not captured.
  virtual void begin_operation(const Stream*) {}
  // A tool may call `next` any number of times, or launch something else instead.
  virtual CUresult launch_kernel(Call&, Stream*, const Launch&, const Submit& next) { return next(); }
  virtual CUresult launch_graph(Call&, Stream*, CUgraphExec, const trace::Operation&, const Submit& next) {
    return next();
  }
  virtual void end_operation(const Stream*) {}

  // ToolDomain::waits. After a call that waited for the GPU has succeeded.
  virtual void after_wait(Call&) {}

  // ToolDomain::allocations. After the driver has allocated or mapped memory.
  virtual void after_allocation(Call&, trace::MemoryKind) {}
  // For what the driver allocates. A tool may ask `next` for more than the program did, or several times.
  virtual CUresult allocate_memory(Call&, const AllocationRequest& request, const Allocate& next) {
    return next(request.size);
  }
  // Before the driver frees memory; `stream` is null unless that is stream-ordered. A result takes the call's place.
  virtual std::optional<CUresult> intercept_free(Call&, CUdeviceptr, CUstream /*stream*/) { return std::nullopt; }
  // After a call failed for lack of memory. Returns CUDA_SUCCESS if it released some, so that the call is repeated.
  virtual std::optional<CUresult> release_memory() { return std::nullopt; }
  // Each change to the table of live allocations.
  virtual void on_allocation_recorded(const trace::Allocation&) {}
  virtual void on_free_recorded(const trace::Allocation&) {}

  // ToolDomain::graphs. A tool may change the graph's nodes until it returns.
  virtual CUresult load_graph(Call&, const GraphLoad&, const Submit& next) { return next(); }
  // After the program has changed a node of an executable. `launch` is null unless the new parameters are a kernel's,
  // and known.
  virtual void after_node_update(Call&, CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS* /*launch*/) {}
  virtual void before_graph_destroy(CUgraphExec) {}

  // ToolDomain::module_loads. A tool may give `next` a rewritten image, and then `image` if the driver rejects that.
  virtual CUresult load_module(Bytes image, const JitOptions&, const LoadImage& next) { return next(image); }

  // May be called at any time. A call that has already begun keeps the subscribers that it found.
  void set_subscribed(ToolDomain domain, bool is_subscribed);
  bool is_subscribed(ToolDomain domain) const;

 protected:
  ~Tool() = default;

 private:
  friend class ToolSet;

  uint32_t bit_ = 0;
};

// A subset of the tools, in the order of their registration.
class ToolSet {
 public:
  ToolSet() = default;

  // Call before active_process is set.
  static void register_tool(Tool& tool, const trace::Settings& settings);
  static ToolSet get_registered_tools() { return ToolSet(registered_mask_); }
  static ToolSet get_subscribers(ToolDomain domain) {
    return ToolSet(get_subscriber_mask(domain).load(std::memory_order_relaxed));
  }

  bool empty() const { return mask_ == 0; }

  // Calls `method` on each tool.
  template <class... Parameters>
  void notify_tools(void (Tool::*method)(Parameters...), std::type_identity_t<Parameters>... arguments) const {
    for (ToolSet rest = *this; !rest.empty(); rest = rest.drop_first_tool())
      (rest.get_first_tool().*method)(arguments...);
  }

  // Calls `method` on each tool until one returns a result.
  template <class... Parameters>
  std::optional<CUresult> find_result(std::optional<CUresult> (Tool::*method)(Parameters...),
                                      std::type_identity_t<Parameters>... arguments) const {
    for (ToolSet rest = *this; !rest.empty(); rest = rest.drop_first_tool()) {
      if (const auto result = (rest.get_first_tool().*method)(arguments...)) return result;
    }
    return std::nullopt;
  }

  // Calls `invoke(tool, next, arguments...)` for the first tool. `next` does the same for the rest, and then calls
  // `last`.
  template <class... Args>
  CUresult call_chain(const auto& invoke, const auto& last, Args... arguments) const {
    if (empty()) return last(arguments...);
    const auto next = [&](Args... passed) -> CUresult { return drop_first_tool().call_chain(invoke, last, passed...); };
    return invoke(get_first_tool(), std::cref(next), arguments...);
  }

 private:
  friend class Tool;

  explicit ToolSet(uint32_t mask) : mask_(mask) {}

  static std::atomic<uint32_t>& get_subscriber_mask(ToolDomain domain) {
    return subscriber_masks_[std::to_underlying(domain)];
  }
  Tool& get_first_tool() const { return *tools_[std::countr_zero(mask_)]; }
  ToolSet drop_first_tool() const { return ToolSet(mask_ & (mask_ - 1)); }

  static inline constinit std::array<Tool*, 32> tools_{};
  static inline constinit uint32_t registered_mask_ = 0;
  static inline constinit std::array<std::atomic<uint32_t>, std::to_underlying(ToolDomain::count)> subscriber_masks_{};

  uint32_t mask_ = 0;  // bit N stands for tools_[N]
};

}  // namespace cuwarden::agent
