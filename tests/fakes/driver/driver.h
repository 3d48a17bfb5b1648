// The fake driver's state. One lock guards all of it, and nothing is freed, so that threads may outlive main().
// Inside an entry point, an error is a thrown CUresult.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "fakes/driver/kernel.h"
#include "fakes/driver/machine.h"

// For the entry points that cuda.h no longer declares.
#define EXPORT extern "C" __attribute__((visibility("default")))

namespace cuwarden::fake {

using Clock = std::chrono::steady_clock;
inline constexpr size_t kPageSize = size_t{2} << 20;

struct Graph;
struct Node;
struct Stream;

// The state of a context between a fault and its sticky error, when core dumps are enabled.
enum class Phase {
  healthy,
  fault_pending,        // a last store faulted: all work except GPU code still completes
  dumping,              // no work runs
  dumped,               // waits succeed
  running_queued_work,  // queued kernels run
};

struct Context {
  int device = 0;
  unsigned flags = 0;
  int retain_count = 0;
  CUresult error = CUDA_SUCCESS;
  Phase phase = Phase::healthy;
  std::vector<Stream*> streams;  // the legacy stream first
  std::map<std::thread::id, Stream*> per_thread_streams;
  std::set<Context*> peers;
  Stream* join_stream = nullptr;  // for an event that depends on all other streams
  Context* parent = nullptr;      // a green context is an alias of its primary context, which holds the state
};

// A position in a stream's queue.
struct StreamPosition {
  Stream* stream = nullptr;
  uint64_t position = 0;
  bool is_reached() const;
};

struct Work {
  enum class Engine { compute, copy, host };
  Engine engine = Engine::copy;
  std::function<void()> run;  // called without the lock
  std::vector<StreamPosition> dependencies;
};

struct Capture {
  Graph* graph = nullptr;
  Stream* origin = nullptr;
  CUstreamCaptureMode mode{};
  std::thread::id thread;
  bool is_invalidated = false;
};

struct Stream {
  Context* context = nullptr;
  unsigned flags = 0;
  std::deque<Work> queue;
  uint64_t enqueued_count = 0;
  uint64_t completed_count = 0;
  bool has_thread = false;
  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> captured_tail;
  Context* green_context = nullptr;

  StreamPosition get_end_position() { return {this, enqueued_count}; }
};

struct Node {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  Work work;
  CUfunction function = nullptr;
  Launch launch;
  std::vector<void*> argument_pointers;
  CUDA_MEMCPY3D memcpy_parameters{};
  CUDA_MEMSET_NODE_PARAMS memset_parameters{};
  Graph* child = nullptr;
  bool is_device_updatable = false;
  std::vector<CUstreamBatchMemOpParams> operations;
  Graph* owner = nullptr;  // null for a captured node, which cannot be destroyed
};

struct Graph {
  std::vector<Node*> nodes;  // in topological order
};

struct Memory {
  enum class Kind { device, pool, managed, pinned, registered, mapped, imported };
  Kind kind = Kind::device;
  size_t size = 0;
  size_t accessible_size = 0;  // bytes that can be accessed without a fault
  Context* context = nullptr;
  uint64_t id = 0;
  CUmemGenericAllocationHandle physical = 0;
  void* gpu_view = nullptr;  // of pinned memory: a second mapping of its pages
};

// Call under the lock.
void* find_gpu_view(CUdeviceptr address);

struct Driver {
  std::mutex lock;
  std::condition_variable_any state_changed;
  std::vector<Gpu> gpus;  // the visible ones
  std::set<Context*> contexts;
  std::set<Stream*> streams;
  std::set<std::shared_ptr<Capture>> captures;
  std::map<CUdeviceptr, Memory> memory;
  std::map<int, size_t> used_bytes;  // by device
};
Driver& get_driver();

inline void throw_unless(bool condition, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw error;
}

template <typename Value>
void set_output(Value* optional_output, std::type_identity_t<Value> value) {
  if (optional_output != nullptr) *optional_output = value;
}

// Runs an entry point's `body` under the lock. Fails if the driver is not initialized.
CUresult run_entry_point(const std::function<void()>& body, const char* name = __builtin_FUNCTION());
// Like run_entry_point(), but passes the current context to `body`. Fails if that has a sticky error.
CUresult run_in_context(const std::function<void(Context&)>& body, const char* name = __builtin_FUNCTION());
bool is_initialized();
void detach_driver_thread(std::thread thread);  // also gives it the real driver's thread name
const Gpu& get_gpu(CUdevice device);
Context& get_current_context();
Context* get_current_green_context();  // null if the current one is not green

inline thread_local bool per_thread_default_stream = false;
Stream& create_stream(Context& context, unsigned flags);
Stream& find_stream(CUstream handle);
// Queues the node's work, or adds the node to the stream's capture.
void submit_node(Stream& stream, Node node);
void enqueue_work(Stream& stream, Work work);
void wait_for_positions(Context& context, const std::vector<StreamPosition>& positions);
void wait_for_stream(Stream& stream);
void wait_for_context(Context& context);
void query_position(const StreamPosition& position);

Node make_batch_node(Context& context, std::vector<CUstreamBatchMemOpParams> operations);
Node make_kernel_node(const CUDA_KERNEL_NODE_PARAMS& parameters);
// Throws, and invalidates the capture, if a capture's mode forbids a blocking call on this thread. With
// `ignore_modes`, any open capture does.
void reject_during_capture(bool ignore_modes = false);
[[noreturn]] void invalidate_capture(Capture& capture, CUresult error);

// Returns the allocation that contains `address`, or null.
std::pair<const CUdeviceptr, Memory>* find_memory(CUdeviceptr address);
void add_memory(CUdeviceptr address, Memory memory);
void charge_device_memory(int device, size_t bytes);
void free_context_memory(Context& context);

void read_dump_variables();
void freeze_dump_settings();
// Called under the lock, on the faulting stream's thread. Returns when the kernel counts as finished.
void raise_fault(Context& context, const Fault& fault);

}  // namespace cuwarden::fake
