#include "agent/fault/containment.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "agent/fault/detach.h"
#include "agent/runtime/agent_state.h"
#include "agent/runtime/peers.h"
#include "trace/reader.h"

namespace cuwarden::agent {
namespace {

using trace::MemoryKind;

constexpr uint64_t kMaxDetachedBytes = 256 * trace::kMiB;  // the GPU stays halted while they are copied
constexpr uint64_t kSampleInterval = 10 * kMillisecond;

// `buffers` is sorted by address.
bool has_pointer_into(const trace::OperationRecord& launch, const std::vector<trace::Allocation>& buffers) {
  for (size_t offset = 0; offset + 8 <= launch.arguments.size(); offset += 8) {
    uint64_t word = 0;
    std::memcpy(&word, &launch.arguments[offset], sizeof word);
    const auto next = std::ranges::upper_bound(buffers, word, {}, &trace::Allocation::address);
    if (next != buffers.begin() && word - next[-1].address < next[-1].size) return true;
  }
  return false;
}

// Every unfinished launch but the oldest, and the kernels of unfinished graphs.
std::vector<const trace::OperationRecord*> find_queued_kernels(const trace::Snapshot& record) {
  std::vector<const trace::OperationRecord*> kernels;
  std::set<Id> graphs;
  bool is_oldest = true;
  for (const trace::OperationRecord& operation : record.operations) {
    const bool is_graph = operation.kind == trace::OperationKind::graph_launch;
    if (operation.finished || operation.rejected || (!is_graph && operation.kind != trace::OperationKind::launch))
      continue;
    if (!std::exchange(is_oldest, false) || is_graph) kernels.push_back(&operation);
    if (is_graph) graphs.insert(operation.graph);
  }
  for (const trace::OperationRecord& node : record.graph_nodes) {
    if (graphs.contains(node.graph)) kernels.push_back(&node);
  }
  return kernels;
}

// The CPU time of each thread that belongs to neither the driver nor the agent, and is not inside a CUDA call.
std::map<pid_t, uint64_t> sample_program_threads() {
  std::map<pid_t, uint64_t> times;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    uint64_t cpu_time = 0;
    std::ifstream(task.path() / "comm") >> name;
    std::ifstream(task.path() / "schedstat") >> cpu_time;
    const pid_t tid = std::stoi(task.path().filename());
    if (name != "cuda-EvtHandlr" && !name.starts_with("cuda0") && !name.starts_with("cuwarden-")) times[tid] = cpu_time;
  }
  for (const trace::ThreadSlot& slot : get_process().header.threads) {
    if (slot.state != trace::ThreadState::outside) times.erase(slot.tid);
  }
  return times;
}

// Whether the program could read memory before it receives the error: no thread is waiting for the error, or another
// thread keeps running while one waits. Every CUDA call blocks during a dump, so a query counts as a wait.
bool may_poll_memory() {
  auto running = sample_program_threads();
  for (int round = 0; round < 2; ++round) {
    sleep_for(kSampleInterval);
    auto previous = std::exchange(running, sample_program_threads());
    std::erase_if(running, [&](const auto& thread) {
      return !previous.contains(thread.first) || previous[thread.first] == thread.second;
    });
  }
  return !running.empty() || std::ranges::all_of(get_process().header.threads, [](const trace::ThreadSlot& slot) {
    return slot.tid == 0 || slot.state == trace::ThreadState::outside;
  });
}

trace::TerminationReason contain_kernels(trace::Snapshot record) {
  const std::vector<const trace::OperationRecord*> kernels = find_queued_kernels(record);
  if (kernels.empty()) return trace::TerminationReason::none;
  if (may_have_peers()) return trace::TerminationReason::peers;

  std::vector<trace::Allocation>& buffers = record.live;
  std::erase_if(buffers, [](const trace::Allocation& buffer) {
    return buffer.kind != MemoryKind::pinned && buffer.kind != MemoryKind::registered &&
           buffer.kind != MemoryKind::managed;
  });
  std::ranges::sort(buffers, {}, &trace::Allocation::address);
  const auto has_buffer_argument = [&](const trace::OperationRecord* kernel) {
    return has_pointer_into(*kernel, buffers);
  };
  const bool is_buffer_passed = std::ranges::any_of(kernels, has_buffer_argument);

  // Another GPU survives the fault, and continues to use pinned memory.
  uint64_t remaining_bytes = record.contexts.size() == 1 ? kMaxDetachedBytes : 0;
  std::ranges::sort(buffers, {}, &trace::Allocation::size);
  std::vector<trace::Allocation> detachable;
  for (const trace::Allocation& buffer : buffers) {
    if (buffer.kind != MemoryKind::pinned || buffer.size > remaining_bytes) continue;
    remaining_bytes -= buffer.size;
    detachable.push_back(buffer);
  }
  // A kernel may reach the other buffers through any pointer.
  if ((detachable.size() != buffers.size() || is_buffer_passed) && may_poll_memory())
    return trace::TerminationReason::polled_memory;
  for (const trace::Allocation& buffer : detachable) detach_from_gpu(buffer.address, buffer.size);
  return trace::TerminationReason::none;
}

}  // namespace

trace::TerminationReason contain_queued_kernels() {
  try {
    return contain_kernels(trace::read_snapshot(get_process().stem + trace::kTraceSuffix));
  } catch (const std::exception&) {
    return may_have_peers() ? trace::TerminationReason::peers
                            : trace::TerminationReason::none;  // the session directory was removed
  }
}

}  // namespace cuwarden::agent
