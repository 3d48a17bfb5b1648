#include "dump/state.h"

namespace cuwarden::dump {

std::string describe_exception(Exception exception) {
  using enum Exception;
  switch (exception) {
    case none: return "";
    case illegal_instruction: return "warp illegal instruction";
    case out_of_range_address: return "warp out-of-range address";
    case misaligned_address: return "warp misaligned address";
    case invalid_address_space: return "warp invalid address space";
    case invalid_pc: return "warp invalid PC";
    case hardware_stack_overflow: return "warp hardware stack overflow";
    case device_illegal_address: return "device illegal address";
    case assertion: return "warp assert";
    case illegal_address: return "warp illegal address";
    case cluster_out_of_range_address: return "cluster out-of-range address";
    case cluster_block_not_present: return "cluster target block not present";
    case stack_canary: return "warp stack canary";
    case tensor_memory_access: return "warp tensor memory access";
    case tensor_memory_leak: return "warp tensor memory leak";
    case call_requires_newer_driver: return "warp call needs a newer driver";
    case misaligned_pc: return "warp misaligned PC";
    case pc_overflow: return "warp PC overflow";
    case misaligned_register: return "warp misaligned register";
    case illegal_encoding: return "warp illegal instruction encoding";
    case illegal_parameter: return "warp illegal instruction parameter";
    case out_of_range_register: return "warp out-of-range register";
    case invalid_constant_address: return "warp invalid constant address";
    case mmu_fault: return "warp MMU fault";
    case barrier_arrival: return "warp illegal arrival at a memory barrier";
    case cluster_poison: return "cluster uncorrectable memory error";
    case api_stack_error: return "warp API stack error";
    case block_not_present: return "warp target block not present";
    case user_stack_overflow: return "warp stack overflow";
  }
  return "exception " + std::to_string(static_cast<uint32_t>(exception));
}

Exception Warp::get_exception() const {
  for (const Lane& lane : lanes) {
    if (lane.exception != Exception::none) return lane.exception;
  }
  return Exception::none;
}

const Function* Device::find_function(uint64_t address) const {
  const auto found = std::ranges::find_if(
      functions, [&](const Function& function) { return address - function.address < function.code.size(); });
  return found != functions.end() ? &*found : nullptr;
}

const Grid* Device::find_grid(uint64_t id) const {
  const auto found = std::ranges::find(grids, id, &Grid::id);
  return found != grids.end() ? &*found : nullptr;
}

}  // namespace cuwarden::dump
