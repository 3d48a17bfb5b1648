// Executes a kernel's machine code on one warp of 32 lanes. It uses the decoder and the emulator, but not the encoder.
// It ignores scheduling, which hazard_checker.h covers, and supports only integer code whose lanes never diverge.
#pragma once

#include <map>
#include <vector>

#include "code/sass/instruction.h"

namespace cuwarden::code {

inline constexpr unsigned kWarpLaneCount = 32;

// An address space with separately mapped regions.
struct ModelMemory {
  std::map<uint64_t, std::vector<std::byte>> regions;  // by address

  // Each byte gets a value that depends only on its address.
  void map_region(uint64_t address, size_t size);
  // Throws std::runtime_error unless one region contains the range.
  std::span<std::byte> get_bytes(uint64_t address, size_t size);

  template <class T>
  T load_value(uint64_t address) {
    return read_value<T>(get_bytes(address, sizeof(T)));
  }
  template <class T>
  void store_value(uint64_t address, const T& value) {
    std::ranges::copy(get_object_bytes(value), get_bytes(address, sizeof value).begin());
  }
};

struct ExecutedAccess {
  uint32_t offset = 0;  // of the instruction
  unsigned lane = 0;
  AddressSpace space = AddressSpace::global;
  uint64_t address = 0;  // has 24 bits in shared and local memory
  unsigned width = 0;
};

struct WarpState {
  ModelMemory constants, global, shared;  // `constants` is bank 0
  std::array<ModelMemory, kWarpLaneCount> local;
  std::array<uint32_t, 3> first_thread{}, block{};  // each lane adds its index to x
  std::vector<ExecutedAccess> accesses;             // in execution order, except those to constants
  size_t call_count = 0;
};

// Runs `code` until EXIT. Registers start with arbitrary values. Throws std::runtime_error after an unsupported
// instruction, a divergent branch, a misaligned or unmapped access, or a write to a register from `register_limit` on.
void interpret_warp(Bytes code, int sm, unsigned register_limit, WarpState& state);

}  // namespace cuwarden::code
