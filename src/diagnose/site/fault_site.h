// A pure function from a dump's GPU state to the location of a fault.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "code/sass/memory_access.h"
#include "core/address_range.h"
#include "diagnose/site/running_kernel.h"

namespace cuwarden::diagnose {

// The class of the hardware exception. It is independent of any other evidence.
enum class FaultClass {
  illegal_address,  // global memory
  misaligned,
  shared_out_of_bounds,
  local_out_of_bounds,  // an array on a thread's stack
  stack_overflow,
  illegal_instruction,  // includes a jump to an invalid PC
  assertion,
  trap,
  other,
};

// A value that was read from the dump, or inferred. An uncertain value is omitted instead.
template <class T>
struct Inferable {
  T value{};
  bool inferred = false;

  bool operator==(const Inferable&) const = default;
};

// The address is `base` plus an offset that overflowed 32 bits.
struct WrappedIndex {
  uint64_t base = 0;
  int32_t index = 0;  // negative
  uint32_t element_size = 0;

  bool operator==(const WrappedIndex&) const = default;
};

// The arguments of a failed assert. They are available without line information.
struct Assertion {
  std::string text;  // these two may be empty
  std::string file;
  uint32_t line = 0;

  bool operator==(const Assertion&) const = default;
};

struct FaultSite {
  size_t device = 0;  // in State::devices
  uint32_t sm = 0;
  FaultClass fault = FaultClass::other;
  std::string exception;  // the hardware exception's name: "warp illegal address"
  RunningKernel kernel;
  std::vector<symbols::Frame> frames;  // see symbols::find_user_frame
  std::string function;                // mangled: the kernel, or a separately compiled function that it called
  std::optional<uint64_t> offset;      // of the instruction in `function`

  std::optional<code::AccessType> access;
  std::optional<code::AddressSpace> space;  // an address in shared or local memory is an offset into it
  std::optional<uint32_t> width;

  // The offset, in the kernel's parameters, of the pointer from which the address is computed. Derived statically.
  std::optional<uint32_t> base_parameter;

  bool has_warp_exited = false;  // before the dump was taken, so the values below are unavailable
  std::optional<Dim3> block;
  std::optional<Inferable<Dim3>> thread;       // the first, if several threads of the warp faulted
  std::optional<Inferable<uint64_t>> address;  // that thread's
  uint32_t faulting_thread_count = 0;          // in this warp; 0 if unknown
  uint32_t faulting_warp_count = 0;            // that the dump shows at this instruction

  // An address that another thread of the warp used in the same instruction, if all valid accesses are in one
  // allocation. The faulting thread probably targeted that buffer too, unless the code selects between pointers.
  std::optional<uint64_t> neighbor_address;

  std::optional<AddressRange> shared_memory;  // the block's shared memory, for a fault in it
  std::optional<WrappedIndex> wrapped_index;
  std::optional<Assertion> assertion;
  uint32_t call_depth = 0;  // 0 if unknown
};

// Returns nullopt if the dump shows no fault. `allocations` are the process's live allocations of every kind, in any
// order; they help to identify the faulting thread. Pass an empty list unless the list is complete.
std::optional<FaultSite> find_fault_site(const dump::State& state, const std::vector<AddressRange>& allocations = {});

}  // namespace cuwarden::diagnose
