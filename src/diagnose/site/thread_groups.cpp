#include "diagnose/site/thread_groups.h"

#include <utility>

#include "code/sass/emulator.h"
#include "diagnose/site/code_location.h"

namespace cuwarden::diagnose {
namespace {

using code::kInstructionSize;
using code::Op;

constexpr size_t kMaxSpinLoopLength = 256;  // instructions; a longer loop is not a spin wait

struct StallPoint {
  ThreadActivity activity = ThreadActivity::running;
  uint64_t address = 0;     // the instruction that represents the location
  size_t caller_depth = 0;  // stack frames between the thread's PC and that instruction
};

// Returns the instruction that polls in the loop from `first` to `last`, if the loop is a spin wait.
std::optional<size_t> find_poll_instruction(const code::ControlFlowGraph& graph, size_t first, size_t last) {
  if (last - first > kMaxSpinLoopLength) return std::nullopt;
  std::optional<size_t> poll;
  bool waits = false;
  for (size_t index = first; index <= last; ++index) {
    const code::Instruction& instruction = graph[index];
    const auto& memory = instruction.memory;
    if (memory && memory->access == code::AccessType::write && memory->space != code::AddressSpace::local)
      return std::nullopt;
    if (!poll && instruction.can_poll()) poll = index;
    waits |= instruction.op == Op::yield ||
             (instruction.can_poll() && (memory->coherent || memory->access == code::AccessType::atomic)) ||
             (instruction.op == Op::special &&
              (instruction.b.value == code::kClockRegister || instruction.b.value == code::kTimerRegister));
  }
  return waits ? std::optional(poll.value_or(last)) : std::nullopt;
}

std::optional<StallPoint> find_loop_stall(const CodeLocation& location) {
  const auto loop = location.graph.find_enclosing_loop(location.index);
  if (!loop) return std::nullopt;
  const auto poll = find_poll_instruction(location.graph, loop->first, loop->second);
  return StallPoint{poll ? ThreadActivity::spinning : ThreadActivity::looping,
                    location.get_address(poll.value_or(loop->second))};
}

// Returns true if `instruction` accesses nothing that a barrier orders, so that it may be reordered across one.
bool is_barrier_independent(const code::Instruction& instruction) {
  return instruction.memory ? instruction.memory->space == code::AddressSpace::constant
                            : instruction.op != Op::unknown && instruction.op < Op::branch;
}

// A thread continues past a barrier, and blocks at the first instruction that depends on it. A thread that first waits
// for its warp is stopped before the barrier.
std::optional<StallPoint> find_synchronization_stall(const CodeLocation& location, bool diverged) {
  const code::ControlFlowGraph& graph = location.graph;
  const size_t current = location.index;
  const auto has_op = [&](size_t index, Op op) { return index < graph.size() && graph[index].op == op; };
  size_t previous_index = current - 1;
  while (!is_barrier_independent(graph[current]) && previous_index < current &&
         is_barrier_independent(graph[previous_index]) && graph.has_single_fallthrough(previous_index))
    --previous_index;
  if (has_op(previous_index, Op::barrier))
    return StallPoint{ThreadActivity::at_barrier, location.get_address(previous_index)};

  const size_t wait = has_op(current, Op::warp_sync) || !has_op(current - 1, Op::warp_sync) ? current : current - 1;
  size_t next = wait;
  while (has_op(next, Op::warp_sync) || (next > wait && next < graph.size() && is_barrier_independent(graph[next])))
    ++next;
  if (has_op(next, Op::barrier)) return StallPoint{ThreadActivity::at_barrier, location.get_address(next)};
  if (next > wait && diverged) return StallPoint{ThreadActivity::at_warp_sync, location.get_address(wait)};
  return std::nullopt;
}

class ThreadGrouper {
 public:
  ThreadGrouper(CodeIndex& code_index, RunningKernel kernel) : code_index_(code_index), kernel_(std::move(kernel)) {}

  // Warps must be added in grid order.
  void add_warp(const dump::Warp& warp) {
    const bool diverged =
        std::ranges::any_of(warp.lanes, [&](const dump::Lane& lane) { return lane.pc != warp.lanes[0].pc; });
    Group* group = nullptr;
    for (const dump::Lane* previous = nullptr; const dump::Lane& lane : warp.lanes) {
      if (previous == nullptr || lane.pc != previous->pc || lane.callers != previous->callers) {
        Group*& cached = by_position_[{lane.pc, lane.callers, diverged}];
        group = cached = cached != nullptr ? cached : &get_group(lane, diverged);
      }
      previous = &lane;
      if (group->thread_count++ == 0) {
        group->block = warp.block;
        group->thread = lane.thread;
      }
      if (std::exchange(group->last_block, warp.block) != warp.block) ++group->block_count;
    }
  }

  StalledKernel build_result(size_t device) const {
    StalledKernel stalled{device, kernel_};
    for (const auto& [key, group] : groups_) stalled.groups.push_back(static_cast<const ThreadGroup&>(group));
    std::ranges::stable_sort(stalled.groups, {},
                             [](const ThreadGroup& group) { return std::pair(group.thread_count, group.activity); });
    return stalled;
  }

 private:
  struct Group : ThreadGroup {
    std::optional<Dim3> last_block;
  };

  StallPoint find_stall_point(const dump::Lane& lane, bool diverged) {
    const auto location = code_index_.find_location(lane.pc);
    const auto loop = location ? find_loop_stall(*location) : std::nullopt;
    const auto wait = location ? find_synchronization_stall(*location, diverged) : std::nullopt;
    // The first instruction of a spin loop may follow a barrier that has already completed.
    if (wait && (!loop || loop->activity != ThreadActivity::spinning ||
                 location->graph.find_enclosing_loop(*location->find_index(wait->address)))) {
      return *wait;
    }
    if (loop) return *loop;
    for (size_t index = 0; index < lane.callers.size(); ++index) {
      const auto call = code_index_.find_location(lane.callers[index] - kInstructionSize);
      if (auto outer = call ? find_loop_stall(*call) : std::nullopt)
        return {outer->activity, outer->address, index + 1};
    }
    return {ThreadActivity::running, lane.pc};
  }

  Group& get_group(const dump::Lane& lane, bool diverged) {
    StallPoint stall_point = find_stall_point(lane, diverged);
    ThreadGroup new_group{.frames = code_index_.get_frames(stall_point.address,
                                                           std::span(lane.callers).subspan(stall_point.caller_depth)),
                          .activity = stall_point.activity};
    if (const auto location = code_index_.find_location(stall_point.address)) {
      new_group.function = location->function.name;
      new_group.offset = location->index * kInstructionSize;
    }
    // Without a line or a loop, running threads form one group, rather than one for each instruction.
    const symbols::Frame* line = symbols::find_user_frame(new_group.frames);
    const Key key = line != nullptr ? Key{line->file, line->line, stall_point.activity}
                                    : Key{new_group.function,
                                          stall_point.activity == ThreadActivity::running ? 0 : new_group.offset,
                                          stall_point.activity};
    return groups_.try_emplace(key, Group{std::move(new_group)}).first->second;
  }

  using Key = std::tuple<std::string, uint64_t, ThreadActivity>;
  CodeIndex& code_index_;
  RunningKernel kernel_;
  std::map<Key, Group> groups_;
  std::map<std::tuple<uint64_t, std::vector<uint64_t>, bool>, Group*> by_position_;
};

}  // namespace

std::vector<StalledKernel> group_threads(const dump::State& state) {
  std::vector<StalledKernel> kernels;
  for (size_t index = 0; index < state.devices.size(); ++index) {
    const dump::Device& device = state.devices[index];
    CodeIndex code_index(device);
    std::map<uint64_t, ThreadGrouper> grids;
    for (const dump::Warp& warp : device.warps) {
      if (warp.lanes.empty()) continue;
      if (!grids.contains(warp.grid)) {
        const dump::Grid* grid = device.find_grid(warp.grid);
        grids.try_emplace(warp.grid, code_index,
                          code_index.build_running_kernel(grid != nullptr ? grid->entry : warp.lanes[0].pc, grid));
      }
      grids.at(warp.grid).add_warp(warp);
    }
    for (const auto& [id, grouper] : grids) kernels.push_back(grouper.build_result(index));
  }
  return kernels;
}

}  // namespace cuwarden::diagnose
