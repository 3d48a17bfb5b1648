#include "diagnose/site/fault_site.h"

#include "code/analysis/pointer_origin.h"
#include "diagnose/site/candidate_threads.h"
#include "diagnose/site/faulting_thread.h"

namespace cuwarden::diagnose {
namespace {

using code::AddressSpace;
using code::kInstructionSize;
using code::Op;
using dump::Exception;

constexpr size_t kMaxAnalyzedWarps = 4;

// A debug build compares the stack pointer with its limit on entering a function, and traps.
bool is_stack_limit_trap(const CodeLocation& trap) {
  for (size_t index = trap.index - std::min<size_t>(trap.index, 4); index < trap.index; ++index) {
    if (trap.graph[index].op == Op::special && trap.graph[index].b.value == code::kStackLimitRegister) return true;
  }
  return false;
}

// A debug build calls the driver's __assertfail through a wrapper, whose line number is the last of the file.
bool is_assertion_handler(std::string_view function) {
  return function.contains("__assertfail") || function == "__assert_fail";
}

FaultClass classify_fault(Exception exception, const std::optional<CodeLocation>& location) {
  using enum Exception;
  const code::Instruction instruction = location ? location->get_instruction() : code::Instruction{};
  if (exception == assertion) return FaultClass::assertion;
  if (instruction.op == Op::trap) return is_stack_limit_trap(*location) ? FaultClass::stack_overflow : FaultClass::trap;
  switch (exception) {
    case illegal_address:
    case device_illegal_address:
    case invalid_address_space:
    case invalid_constant_address:
    case mmu_fault: return FaultClass::illegal_address;
    case misaligned_address: return FaultClass::misaligned;
    case cluster_out_of_range_address: return FaultClass::shared_out_of_bounds;
    case out_of_range_address:
      if (!instruction.memory) return FaultClass::illegal_address;
      if (instruction.copy_target || instruction.memory->space == AddressSpace::shared)
        return FaultClass::shared_out_of_bounds;
      if (instruction.memory->space != AddressSpace::local) return FaultClass::illegal_address;
      return instruction.memory->base == code::kStackPointer ? FaultClass::stack_overflow
                                                             : FaultClass::local_out_of_bounds;
    case hardware_stack_overflow:
    case api_stack_error:
    case user_stack_overflow: return FaultClass::stack_overflow;
    case stack_canary: return FaultClass::local_out_of_bounds;
    case illegal_instruction:
    case invalid_pc:
    case misaligned_pc:
    case pc_overflow:
    case misaligned_register:
    case illegal_encoding:
    case illegal_parameter:
    case out_of_range_register: return FaultClass::illegal_instruction;
    default: return FaultClass::other;
  }
}

bool is_memory_fault(FaultClass fault) { return fault <= FaultClass::stack_overflow; }

std::optional<uint32_t> find_base_parameter(const CodeLocation& location, const RunningKernel& kernel, int sm) {
  const code::PointerOrigin origin = code::find_pointer_origins(location.graph).of_access[location.index];
  const uint32_t start = kernel.grid ? kernel.grid->parameters_offset : code::Cubin::get_parameters_offset(sm);
  std::vector<uint32_t> offsets, pointers;
  for (const auto [kind, constant] : origin.certain) {
    if (kind != code::PointerSource::Kind::parameter || constant < start) return std::nullopt;
    offsets.push_back(constant - start);
    if (kernel.grid && is_plausible_pointer(code::read_value<uint64_t>(kernel.grid->parameters, offsets.back())))
      pointers.push_back(offsets.back());
  }
  if (pointers.size() == 1) return pointers[0];
  return offsets.size() == 1 && !origin.has_loaded_term ? std::optional(offsets[0]) : std::nullopt;
}

class FaultSiteFinder {
 public:
  FaultSiteFinder(const dump::Device& device, const std::vector<AddressRange>& allocations)
      : device_(device), allocations_(allocations), code_index_(device) {}

  // Any faulting warp is valid evidence. Of the first few at the same instruction, returns the most detailed site.
  std::optional<FaultSite> find_best_site() {
    const std::span faulted(device_.warps.begin(), std::ranges::find_if_not(device_.warps, &dump::Warp::has_faulted));
    if (faulted.empty()) return device_.faults.empty() ? std::nullopt : std::optional(analyze_sm_fault());
    const auto has_same_pc = [&](const dump::Warp& warp) { return warp.error_pc == faulted[0].error_pc; };
    FaultSite best = analyze_warp(faulted[0]);
    for (size_t index = 1; index < std::min(faulted.size(), kMaxAnalyzedWarps) && has_same_pc(faulted[index]);
         ++index) {
      if (best.address || !is_memory_fault(best.fault)) break;
      if (FaultSite other = analyze_warp(faulted[index]); other.address || (other.thread && !best.thread))
        best = std::move(other);
    }
    best.faulting_warp_count = std::ranges::count_if(faulted, has_same_pc);
    return best;
  }

 private:
  FaultSite analyze_instruction(uint32_t sm, Exception exception, const std::optional<CodeLocation>& location,
                                RunningKernel kernel) const {
    FaultSite site{.sm = sm,
                   .fault = classify_fault(exception, location),
                   .exception = dump::describe_exception(exception),
                   .kernel = std::move(kernel)};
    if (!location) return site;
    if (exception == Exception::none) site.exception = "warp trap";
    site.function = location->function.name;
    site.offset = location->index * kInstructionSize;
    site.frames = code_index_.get_frames(location->get_address(location->index));
    const code::Instruction& instruction = location->get_instruction();
    if (!instruction.memory || !is_memory_fault(site.fault)) return site;
    const code::MemoryOperand& memory = instruction.copy_target && site.fault == FaultClass::shared_out_of_bounds
                                            ? *instruction.copy_target
                                            : *instruction.memory;
    site.access = memory.access;
    site.space = memory.space == AddressSpace::generic && exception == Exception::illegal_address ? AddressSpace::global
                                                                                                  : memory.space;
    site.width = memory.width;
    if (memory.space == AddressSpace::global || memory.space == AddressSpace::generic) {
      site.base_parameter = find_base_parameter(*location, site.kernel, device_.sm_version);
    }
    return site;
  }

  // The remaining warps did not fault, but they may identify the launch of the kernel.
  FaultSite analyze_sm_fault() {
    const dump::SmFault& fault = *std::ranges::min_element(
        device_.faults, {}, [](const auto& each) { return each.error_pc.value_or(UINT64_MAX); });
    const std::optional<CodeLocation> location =
        fault.error_pc ? code_index_.find_location(*fault.error_pc) : std::nullopt;
    const uint64_t entry = location ? location->function.address : 0;
    std::vector<const dump::Grid*> launches;
    for (const dump::Grid& grid : device_.grids) {
      if (grid.entry == entry) launches.push_back(&grid);
    }
    FaultSite site =
        analyze_instruction(fault.sm, fault.exception, location,
                            code_index_.build_running_kernel(entry, launches.size() == 1 ? launches[0] : nullptr));
    site.has_warp_exited = true;
    return site;
  }

  FaultSite analyze_warp(const dump::Warp& warp) {
    Exception exception = warp.get_exception();
    const auto sm_fault = std::ranges::find(device_.faults, warp.sm, &dump::SmFault::sm);
    if (exception == Exception::none && sm_fault != device_.faults.end()) exception = sm_fault->exception;
    std::vector<const dump::Lane*> faulted_lanes;
    for (const dump::Lane& lane : warp.lanes) {
      if (lane.exception == warp.get_exception() && (warp.active >> lane.number & 1) != 0)
        faulted_lanes.push_back(&lane);
    }
    std::span<const uint64_t> callers = faulted_lanes.empty() ? std::span<const uint64_t>() : faulted_lanes[0]->callers;
    const std::optional<CodeLocation> location = warp.error_pc ? code_index_.find_location(*warp.error_pc)
                                                 : faulted_lanes.empty()
                                                     ? std::nullopt
                                                     : find_stop_location(*faulted_lanes[0], callers);
    const dump::Grid* grid = device_.find_grid(warp.grid);
    const uint64_t entry = grid != nullptr ? grid->entry : location ? location->function.address : 0;

    FaultSite site = analyze_instruction(warp.sm, exception, location, code_index_.build_running_kernel(entry, grid));
    site.block = warp.block;
    if (!location) return site;
    // The lanes' call stack applies to the instruction only while they are still in its function.
    const auto current_frames = faulted_lanes.empty() ? site.frames : code_index_.get_frames(faulted_lanes[0]->pc);
    if (!faulted_lanes.empty() && (!warp.error_pc || (!current_frames.empty() && !site.frames.empty() &&
                                                      current_frames.back().function == site.frames.back().function))) {
      site.frames = code_index_.get_frames(location->get_address(location->index), callers);
      // The driver ends the stack with a 0 where it could not unwind further.
      if (!std::ranges::contains(callers, 0)) site.call_depth = faulted_lanes[0]->depth;
    }
    if (site.access) {
      find_faulting_thread(device_, warp, *location, allocations_, site);
    } else if (!is_memory_fault(site.fault) || location->get_instruction().op == Op::trap) {
      find_stopped_thread(warp, *location, faulted_lanes, site);
    }
    return site;
  }

  // An assertion or a trap has no error PC, but stops its threads immediately after the call or the trap. If that is in
  // the driver's code, the location is in a caller.
  std::optional<CodeLocation> find_stop_location(const dump::Lane& lane, std::span<const uint64_t>& callers) {
    for (uint64_t pc = lane.pc;; pc = callers[0], callers = callers.subspan(1)) {
      auto previous = code_index_.find_location(pc - kInstructionSize);
      if (lane.exception == Exception::assertion) {
        if (previous && !is_assertion_handler(previous->function.name)) return previous;
        if (!callers.empty()) continue;
      }
      if (previous && previous->get_instruction().op == Op::trap) return previous;
      auto current = code_index_.find_location(pc);
      return current && current->get_instruction().op == Op::trap ? current : std::nullopt;
    }
  }

  void find_stopped_thread(const dump::Warp& warp, const CodeLocation& location,
                           const std::vector<const dump::Lane*>& faulted_lanes, FaultSite& site) const {
    std::vector<CandidateThread> candidates = find_candidate_threads(device_, warp, location);

    // A call or a trap stops the warp immediately, so the active lanes are those that executed it.
    const code::Instruction& instruction = location.get_instruction();
    const bool stops_warp = instruction.op == Op::trap || site.fault == FaultClass::assertion;
    if (stops_warp)
      std::erase_if(candidates, [&](const CandidateThread& candidate) {
        return !std::ranges::contains(faulted_lanes, candidate.lane);
      });
    if (candidates.size() > 1 && !(stops_warp && instruction.guard == code::kAlways))
      std::erase_if(candidates, std::not_fn(&CandidateThread::has_certainly_executed));
    if (candidates.empty()) return;
    site.thread = {candidates[0].thread, !stops_warp};
    site.faulting_thread_count = candidates.size();
    if (site.fault == FaultClass::assertion) site.assertion = read_assertion(candidates[0].recovered.deduced);
  }

  // __assertfail takes the text in R4 and R5, the file in R6 and R7, and the line in R8.
  std::optional<Assertion> read_assertion(const code::RegisterFile& registers) const {
    const auto read_string = [&](code::Register pair) {
      const auto address = code::compute_address({.base = pair, .wide = true}, registers);
      const auto variable = std::ranges::find(device_.variables, address.value_or(0), &dump::Variable::address);
      return variable != device_.variables.end() ? variable->text : "";
    };
    return registers[8] ? std::optional(Assertion{read_string(4), read_string(6), *registers[8]}) : std::nullopt;
  }

  const dump::Device& device_;
  const std::vector<AddressRange>& allocations_;
  CodeIndex code_index_;
};

}  // namespace

std::optional<FaultSite> find_fault_site(const dump::State& state, const std::vector<AddressRange>& allocations) {
  for (size_t index = 0; index < state.devices.size(); ++index) {
    if (auto site = FaultSiteFinder(state.devices[index], allocations).find_best_site()) {
      site->device = index;
      return site;
    }
  }
  return std::nullopt;
}

}  // namespace cuwarden::diagnose
