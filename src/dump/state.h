// The GPU state in a core dump, as plain data that does not refer to the file.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "code/container/cubin.h"
#include "code/container/dump_format.h"
#include "symbols/frame.h"

namespace cuwarden::dump {

namespace format = code::dump_format;

using format::Exception;

std::string describe_exception(Exception exception);  // "warp illegal address"

// A live thread. Registers are kept for the first 32 warps that faulted and for some in --sanitize's check routine, and
// are otherwise empty.
struct Lane {
  uint32_t number = 0;  // within its warp
  Dim3 thread{};
  Exception exception = Exception::none;  // the hardware marks every lane of a faulting warp
  uint64_t pc = 0;                        // the next instruction
  uint32_t depth = 0;
  std::vector<uint64_t> callers;  // the innermost return addresses, up to 32
  std::vector<uint32_t> registers;
  std::optional<uint8_t> predicates;            // bit N is PN
  std::vector<uint16_t> overwritten_registers;  // each a code::Register that may hold a value of a --sanitize probe

  bool operator==(const Lane&) const = default;
};

struct Warp {
  uint32_t sm = 0;
  uint64_t grid = 0;
  Dim3 block{};
  uint32_t valid = 0;   // a mask of the lanes that have not exited
  uint32_t active = 0;  // a mask of the valid lanes that are not diverged
  bool at_breakpoint = false;
  std::optional<uint64_t> error_pc;
  std::optional<uint32_t> shared_bytes;  // of its block, including the reserved part
  std::vector<uint32_t> uniform_registers;
  std::optional<uint8_t> uniform_predicates;
  std::vector<Lane> lanes;

  Exception get_exception() const;  // the first exception among its lanes
  bool has_faulted() const { return error_pc || at_breakpoint || get_exception() != Exception::none; }

  bool operator==(const Warp&) const = default;
};

// An SM retains a fault even after the warp has exited.
struct SmFault {
  uint32_t sm = 0;
  Exception exception = Exception::none;
  std::optional<uint64_t> error_pc;

  bool operator==(const SmFault&) const = default;
};

struct Grid {
  uint64_t id = 0;
  uint64_t entry = 0;  // the kernel's address
  Dim3 size{};
  Dim3 block_size{};
  bool clustered = false;
  uint64_t shared_window = 0;  // base addresses of shared and local memory in the generic address space
  uint64_t local_window = 0;
  uint32_t parameters_offset = 0;  // in constant bank 0
  std::vector<std::byte> parameters;

  bool operator==(const Grid&) const = default;
};

// A kernel with its private subroutines, or a separately compiled device function.
struct Function {
  std::string name;  // mangled
  uint64_t address = 0;
  bool kernel = false;
  std::vector<std::byte> code;  // without probes
  std::vector<Parameter> parameters;
  std::vector<std::byte> addresses;  // constant bank 4: the addresses of its module's variables

  bool operator==(const Function&) const = default;
};

// A __device__ variable, or a string constant.
struct Variable {
  uint64_t address = 0;
  uint64_t size = 0;
  std::string text;  // the value of a string constant, only after a failed assertion

  bool operator==(const Variable&) const = default;
};

struct Device {
  std::string name;
  uint32_t ordinal = 0;
  uint32_t pci_bus = 0;
  uint32_t pci_device = 0;
  int sm_version = 0;  // 90 for sm_90
  uint32_t sm_count = 0;
  std::vector<SmFault> faults;
  std::vector<Grid> grids;
  std::vector<Warp> warps;          // faulting warps first, by error PC; then in grid order
  std::vector<Function> functions;  // those that a fault, a grid or a lane points into
  std::vector<Variable> variables;  // of their modules
  // For every error PC and lane PC, and for the instruction before every lane PC and return address. If no SM has a
  // fault, also for possible wait points: barriers, polls and backward branches.
  std::map<uint64_t, std::vector<symbols::Frame>> frames;

  // These return null if there is no match.
  const Function* find_function(uint64_t address) const;
  const Grid* find_grid(uint64_t id) const;

  bool operator==(const Device&) const = default;
};

struct State {
  std::vector<Device> devices;
  std::string driver;              // "580.95", or empty if the dump has no version
  std::string corruption_message;  // a sentence on what could not be read; empty for a valid dump

  bool operator==(const State&) const = default;
};

}  // namespace cuwarden::dump
