#include "diagnose/site/faulting_thread.h"

#include <functional>

#include "diagnose/site/thread_access.h"

namespace cuwarden::diagnose {
namespace {

using code::AddressSpace;

constexpr uint64_t kNullRegionBytes = 64 << 10;
constexpr uint64_t kGpuAddressLimit = 1ULL << 57;
constexpr uint64_t kFarDistanceBytes = 4ULL << 30;
constexpr uint32_t kReservedSharedBytes = 1024;  // reserved by the system, at offset 0 since sm_90

using AccessPredicate = std::function<bool(const ThreadAccess&)>;

ThreadAccesses filter_accesses(ThreadAccesses accesses, const AccessPredicate& predicate) {
  std::erase_if(accesses, std::not_fn(predicate));
  return accesses;
}

bool is_within_one_page(const ThreadAccesses& accesses, uint64_t page_bytes) {
  return std::ranges::all_of(accesses, [&](const ThreadAccess& access) {
    return access.first / page_bytes == accesses[0].first / page_bytes &&
           access.last / page_bytes == accesses[0].first / page_bytes;
  });
}

// Tests the evidence from strongest to weakest. Each select function returns true if it has selected a thread.
class ThreadSelector {
 public:
  ThreadSelector(ThreadAccesses accesses, const code::MemoryOperand& memory, bool may_be_later_iteration,
                 FaultSite& site)
      : accesses_(std::move(accesses)), memory_(memory), may_be_later_iteration_(may_be_later_iteration), site_(site) {}

  const CandidateThread* faulting_thread = nullptr;

  bool select_misaligned() {
    const auto is_aligned = [&](const ThreadAccess& access) {
      return access.low_half && *access.low_half % memory_.width == 0;
    };
    return select_invalid_access([&](const ThreadAccess& access) { return access.low_half && !is_aligned(access); }) ||
           select_by_elimination(is_aligned, 1);
  }

  // The top byte of a shared address selects a block of the cluster.
  bool select_shared_out_of_bounds(std::optional<uint32_t> size) {
    const auto is_past_end = [&](const ThreadAccess& access, uint64_t window) {
      return access.is_exact() && access.space == AddressSpace::shared && size &&
             access.first % window + memory_.width > *size;
    };
    const uint64_t window = site_.kernel.grid->clustered ? kWindowBytes : kFarDistanceBytes;
    return select_invalid_access([&](const ThreadAccess& access) { return is_past_end(access, kWindowBytes); }) ||
           select_thread_if_same_page(1) ||
           select_by_elimination(
               [&](const ThreadAccess& access) { return access.is_exact() && size && !is_past_end(access, window); },
               1);
  }

  // The other threads may have passed through the same function earlier, and be waiting in a caller.
  bool select_deepest_stack() {
    const auto get_stack_pointer = [](const ThreadAccess& access) {
      const dump::Lane* lane = access.candidate->lane;
      return lane != nullptr && lane->registers.size() > code::kStackPointer ? lane->registers[code::kStackPointer]
                                                                             : UINT32_MAX;
    };
    const uint32_t lowest = get_stack_pointer(std::ranges::min(accesses_, {}, get_stack_pointer));
    const auto is_deepest = [&](const ThreadAccess& access) { return get_stack_pointer(access) == lowest; };
    return select_thread_if_same_page(1) ||
           (lowest != UINT32_MAX && select_first_executed(filter_accesses(accesses_, is_deepest), true));
  }

  bool select_local_out_of_bounds() {
    const auto is_on_stack = [&](const ThreadAccess& access) {
      const auto stack_pointer = access.candidate->recovered.deduced[code::kStackPointer];
      return stack_pointer && access.first >= *stack_pointer && access.last < kWindowBytes;
    };
    return select_invalid_access([](const ThreadAccess& access) {
             return access.space == AddressSpace::local && access.first >= kWindowBytes;
           }) ||
           select_thread_if_same_page(1) || select_by_elimination(is_on_stack, 1);
  }

  bool select_illegal_address(const std::vector<AddressRange>& allocations, const std::vector<uint64_t>& pointers) {
    const auto is_global = [](const ThreadAccess& access) {
      return access.space == AddressSpace::global || access.space == AddressSpace::generic;
    };
    const auto is_mapped = [&](const ThreadAccess& access, uint64_t page_bytes) {
      return !is_global(access) || std::ranges::any_of(allocations, [&](const AddressRange& range) {
        return access.may_overlap(range.address / page_bytes * page_bytes,
                                  (range.address + range.size - 1) | (page_bytes - 1));
      });
    };
    if (select_invalid_access([&](const ThreadAccess& access) {
          return is_global(access) && (access.last < kNullRegionBytes || access.first >= kGpuAddressLimit);
        })) {
      return true;
    }
    if (!allocations.empty()) {
      const auto is_allocated = [&](const ThreadAccess& access) { return access.is_exact() && is_mapped(access, 1); };
      // A loaded pointer may refer to valid memory that is not listed, such as the device heap.
      const bool is_list_applicable = site_.base_parameter || std::ranges::any_of(accesses_, is_allocated);
      for (const uint64_t page_bytes : {kLargePageBytes, kSmallPageBytes}) {
        if (is_list_applicable &&
            select_invalid_access([&](const ThreadAccess& access) { return !is_mapped(access, page_bytes); }))
          return true;
      }
      if (select_by_elimination(is_allocated, 1)) return true;
    }
    const auto is_near_pointer = [&](const ThreadAccess& access, uint64_t max_distance) {
      return !is_global(access) || std::ranges::any_of(pointers, [&](uint64_t pointer) {
        return max_distance == 0 ? access.is_exact() && access.first / kLargePageBytes == pointer / kLargePageBytes
                                 : access.may_overlap(pointer - max_distance, pointer + max_distance);
      });
    };
    const ThreadAccesses far_accesses = filter_accesses(
        accesses_, [&](const ThreadAccess& access) { return !is_near_pointer(access, kFarDistanceBytes); });
    return select_thread_if_same_page(kSmallPageBytes) ||
           select_by_elimination([&](const ThreadAccess& access) { return is_near_pointer(access, 0); },
                                 kLargePageBytes) ||
           (site_.base_parameter && !pointers.empty() && select_first_executed(far_accesses, true));
  }

  // Applies when the addresses are unknown, but there is only one candidate.
  bool select_only_candidate() {
    if (accesses_.size() != 1) return false;
    faulting_thread = accesses_[0].candidate;
    site_.thread = {faulting_thread->thread, !faulting_thread->has_certainly_executed()};
    site_.faulting_thread_count = 1;
    return true;
  }

 private:
  bool select_invalid_access(const AccessPredicate& is_invalid) {
    return select_first_executed(filter_accesses(accesses_, is_invalid), false);
  }

  // At least one access faulted, so if all are in the same page, all faulted.
  bool select_thread_if_same_page(uint64_t page_bytes) {
    return !may_be_later_iteration_ && is_within_one_page(accesses_, page_bytes) &&
           (select_first_executed(accesses_, false) || select_unique_thread(accesses_));
  }

  bool select_by_elimination(const AccessPredicate& is_valid, uint64_t page_bytes) {
    const ThreadAccesses remaining = filter_accesses(accesses_, std::not_fn(is_valid));
    if (may_be_later_iteration_ || remaining.empty() || remaining.size() == accesses_.size()) return false;
    return select_unique_thread(remaining) ||
           (is_within_one_page(remaining, page_bytes) && select_first_executed(remaining, true));
  }

  // Selects the first of `faulting` that is known to have executed the instruction.
  bool select_first_executed(const ThreadAccesses& faulting, bool inferred) {
    const ThreadAccesses executed = filter_accesses(faulting, [](const ThreadAccess& access) {
      return access.candidate->recovered.executed >= code::RecoveredRegisters::Executed::likely;
    });
    if (!executed.empty())
      record_selection(executed[0], inferred || !executed[0].candidate->has_certainly_executed(), executed.size());
    return !executed.empty();
  }

  bool select_unique_thread(const ThreadAccesses& remaining) {
    if (remaining.size() == 1) record_selection(remaining[0], true, 1);
    return remaining.size() == 1;
  }

  void record_selection(const ThreadAccess& access, bool inferred, size_t count) {
    faulting_thread = access.candidate;
    site_.thread = {faulting_thread->thread, inferred || access.deduced};
    if (access.is_exact()) site_.address = {access.first, inferred || access.deduced};
    site_.space = access.space;
    site_.faulting_thread_count = count;
  }

  ThreadAccesses accesses_;
  const code::MemoryOperand& memory_;
  bool may_be_later_iteration_;  // the registers may be from a later loop iteration, whose access may be valid
  FaultSite& site_;
};

std::vector<uint64_t> list_pointer_arguments(const FaultSite& site) {
  const Bytes parameters = site.kernel.grid->parameters;
  std::vector<uint64_t> pointers;
  for (size_t offset = 0; offset + sizeof(uint64_t) <= parameters.size(); offset += sizeof(uint64_t)) {
    const auto value = code::read_value<uint64_t>(parameters, offset);
    if (is_plausible_pointer(value) && site.base_parameter.value_or(offset) == offset) pointers.push_back(value);
  }
  return pointers;
}

// A negative index is insufficient evidence: the overflow must be observed, or the unsigned index must fit the buffer.
std::optional<WrappedIndex> find_wrapped_index(const CandidateThread& faulting_thread,
                                               const code::MemoryOperand& memory, uint64_t address,
                                               const std::vector<uint64_t>& pointers,
                                               const std::vector<AddressRange>& allocations) {
  for (const int64_t size : {int{memory.width}, 1, 2, 4, 8, 16}) {
    for (const uint64_t base : pointers) {
      for (const int64_t offset : {memory.offset, 0}) {
        const auto distance = static_cast<int64_t>(address - offset - base);
        const int64_t index = distance / size;
        if (distance % size != 0 || index >= 0 || index < INT32_MIN) continue;
        const uint64_t intended = base + static_cast<uint32_t>(index) * size;
        const bool fits = size == memory.width && index < -(1 << 24) &&
                          std::ranges::any_of(
                              allocations,
                              [&](const AddressRange& range) {
                                return base - range.address < range.size && intended - range.address < range.size;
                              });
        if (fits || std::ranges::contains(faulting_thread.recovered.overflows, static_cast<uint32_t>(index))) {
          return WrappedIndex{base, static_cast<int32_t>(index), static_cast<uint32_t>(size)};
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_plausible_pointer(uint64_t value) { return value >= 1ULL << 40 && value < kGpuAddressLimit; }

void find_faulting_thread(const dump::Device& device, const dump::Warp& warp, const CodeLocation& location,
                          const std::vector<AddressRange>& allocations, FaultSite& site) {
  const std::vector<CandidateThread> candidates = find_candidate_threads(device, warp, location);
  if (candidates.empty() || !site.kernel.grid) return;
  const code::Instruction& instruction = location.get_instruction();
  const code::MemoryOperand& memory =
      instruction.copy_target && site.space == AddressSpace::shared ? *instruction.copy_target : *instruction.memory;
  ThreadAccesses accesses;
  for (const CandidateThread& candidate : candidates)
    accesses.push_back(compute_thread_access(candidate, memory, *site.kernel.grid));

  // Only the window of a generic address shows which address space was overrun.
  if (memory.space == AddressSpace::generic && warp.get_exception() == dump::Exception::out_of_range_address) {
    if (std::ranges::contains(accesses, AddressSpace::shared, &ThreadAccess::space))
      site.fault = FaultClass::shared_out_of_bounds;
    if (std::ranges::contains(accesses, AddressSpace::local, &ThreadAccess::space))
      site.fault = FaultClass::local_out_of_bounds;
  }
  // A warp waits for a load's result, but continues after a store until the memory system reports the fault.
  const bool may_be_later_iteration = site.fault == FaultClass::illegal_address &&
                                      instruction.destination == code::kZeroRegister &&
                                      location.graph.compute_reachable(location.index)[location.index];
  std::vector<AddressRange> valid = allocations;
  for (const dump::Variable& variable : device.variables) {
    if (!allocations.empty()) valid.push_back({variable.address, variable.size});
  }
  const std::vector<uint64_t> pointers = list_pointer_arguments(site);

  if (site.fault == FaultClass::illegal_address) restore_high_halves(accesses, allocations);
  site.neighbor_address = find_neighbor_address(accesses, allocations);

  ThreadSelector selector(std::move(accesses), memory, may_be_later_iteration, site);
  const bool is_selected =
      site.fault == FaultClass::misaligned             ? selector.select_misaligned()
      : site.fault == FaultClass::shared_out_of_bounds ? selector.select_shared_out_of_bounds(warp.shared_bytes)
      : site.fault == FaultClass::illegal_address      ? selector.select_illegal_address(valid, pointers)
      : site.fault == FaultClass::stack_overflow       ? selector.select_deepest_stack()
                                                       : selector.select_local_out_of_bounds();
  if (!is_selected) selector.select_only_candidate();

  if (site.fault == FaultClass::stack_overflow) site.address.reset();
  if (site.fault == FaultClass::shared_out_of_bounds && warp.shared_bytes) {
    const uint32_t reserved = device.sm_version >= 90 ? std::min(kReservedSharedBytes, *warp.shared_bytes) : 0;
    site.shared_memory = {reserved, *warp.shared_bytes - reserved};
  }
  if (site.address && site.space == AddressSpace::global && site.fault == FaultClass::illegal_address) {
    site.wrapped_index =
        find_wrapped_index(*selector.faulting_thread, memory, site.address->value, pointers, allocations);
  }
  if (site.thread) site.thread->inferred |= location.graph.is_approximate();
  if (site.address) site.address->inferred |= location.graph.is_approximate();
}

}  // namespace cuwarden::diagnose
