// The driver's core dump: an ELF file whose sections are tables. Each section belongs to one entry of a parent section,
// identified by its sh_link and sh_info. Newer drivers append fields to entries, so entries are read with the section's
// entry size, and a field that an older driver did not write reads as zero.
#pragma once

#include <array>

#include "code/container/elf.h"
#include "core/dim3.h"

namespace cuwarden::code::dump_format {

// The driver defines the values. A newer driver may report others.
enum class Exception : uint32_t {
  none = 0,
  illegal_instruction = 4,
  out_of_range_address = 5,
  misaligned_address = 6,
  invalid_address_space = 7,
  invalid_pc = 8,
  hardware_stack_overflow = 9,
  device_illegal_address = 10,
  assertion = 12,
  illegal_address = 14,
  cluster_out_of_range_address = 17,
  cluster_block_not_present = 18,
  stack_canary = 19,
  tensor_memory_access = 20,
  tensor_memory_leak = 21,
  call_requires_newer_driver = 22,
  misaligned_pc = 23,
  pc_overflow = 24,
  misaligned_register = 25,
  illegal_encoding = 26,
  illegal_parameter = 27,
  out_of_range_register = 28,
  invalid_constant_address = 29,
  mmu_fault = 30,
  barrier_arrival = 31,
  cluster_poison = 32,
  api_stack_error = 33,
  block_not_present = 34,
  user_stack_overflow = 35,
};

enum class SectionType : uint32_t {
  registers = SHT_LOUSER + 5,
  cubin = SHT_LOUSER + 7,  // as relocated
  calls,
  devices,
  contexts,
  sms,
  grids,
  blocks,
  warps,
  lanes,
  modules,
  predicates,
  parameters,
  uniform_registers,
  uniform_predicates,
  metadata = SHT_LOUSER + 22,
  // Added by cuwarden; holds kTrimVersion. In such a dump, a live lane without an entry is a copy of the previous lane
  // with the thread's x index incremented.
  trimmed = SHT_LOUSER + 0x6377,
  corruption,  // added by cuwarden: why the original of a trimmed dump could not be read completely
};
constexpr uint32_t kTrimVersion = 1;

struct Device {
  uint64_t name, chip, architecture;  // in .strtab
  uint32_t ordinal, pci_bus, pci_device, sm_count, warps_per_sm, lanes_per_warp, registers_per_lane,
      predicates_per_lane, major, minor;
};

struct Context {
  uint64_t id, shared_window, local_window;
};

struct Grid {
  uint64_t id, context, function, entry, module, parent, parameters_offset;
  uint32_t type, origin, status, registers;
  Dim3 size, block_size;
  uint32_t blocking, host_thread;
  Dim3 cluster_size;  // since driver 525
};

struct Sm {
  uint32_t id, padding;
  Exception exception;  // since driver 555
  uint32_t has_error_pc;
  uint64_t error_pc;
};

struct Block {
  uint64_t grid;
  Dim3 index;
};

struct Warp {
  uint64_t error_pc;
  uint32_t id, valid, active, at_breakpoint, has_error_pc, padding;
  uint32_t registers, more_padding;
  uint32_t shared_bytes;  // since driver 570
};

struct Lane {
  uint64_t pc, offset;
  uint32_t number;
  Dim3 thread;
  Exception exception;
  uint32_t depth;

  bool operator==(const Lane&) const = default;
};

struct Call {
  uint64_t offset, return_address;
  uint32_t level;
};

struct Metadata {
  uint64_t generator;
  uint32_t driver_major, driver_minor;
};

constexpr size_t kMaxCalls = 32;  // limit on the call stack entries read for one thread

// Returns true if `bytes` start with the ELF header of a GPU core dump. The first 64 bytes suffice.
inline bool is_dump(Bytes bytes) {
  const auto elf = Elf::parse_image(bytes);
  return elf && elf->get_header().e_machine == EM_CUDA && elf->get_header().e_type == ET_CORE;
}

}  // namespace cuwarden::code::dump_format
