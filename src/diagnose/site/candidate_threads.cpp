#include "diagnose/site/candidate_threads.h"

namespace cuwarden::diagnose {
namespace {

using namespace code;

constexpr uint32_t kWarpLaneCount = 32;
constexpr unsigned kAddressBank = 4;

std::optional<uint8_t> read_byte(Bytes bytes, uint64_t offset) {
  return offset < bytes.size() ? std::optional(static_cast<uint8_t>(bytes[offset])) : std::nullopt;
}

std::optional<uint8_t> read_launch_constant(const dump::Grid& grid, int sm, uint64_t offset) {
  const uint64_t block_size_offset = sm < 100 ? 0 : 0x360, grid_size_offset = sm < 100 ? 0xc : 0x370;
  if (offset >= grid.parameters_offset) return read_byte(grid.parameters, offset - grid.parameters_offset);
  return offset >= grid_size_offset ? read_byte(get_object_bytes(grid.size), offset - grid_size_offset)
                                    : read_byte(get_object_bytes(grid.block_size), offset - block_size_offset);
}

RegisterFile build_register_file(const dump::Warp& warp, const dump::Lane& lane) {
  RegisterFile registers;
  for (size_t index = 0; index < lane.registers.size(); ++index) registers.set_value(index, lane.registers[index]);
  for (size_t index = 0; index < warp.uniform_registers.size(); ++index)
    registers.set_value(kFirstUniformRegister + index, warp.uniform_registers[index]);
  for (unsigned index = 0; index < 7; ++index) {
    if (lane.predicates) registers.set_value(kFirstPredicate + index, *lane.predicates >> index & 1);
    if (warp.uniform_predicates)
      registers.set_value(kFirstUniformPredicate + index, *warp.uniform_predicates >> index & 1);
  }
  RegisterSet overwritten;
  for (const Register reg : lane.overwritten_registers) overwritten.set(reg);
  registers.invalidate_registers(overwritten);
  return registers;
}

// Diverged lanes still share the uniform registers.
RegisterSet find_clobbered_uniform_registers(const dump::Warp& warp, const CodeLocation& location) {
  RegisterSet written;
  std::set<uint64_t> lane_pcs;
  for (const dump::Lane& lane : warp.lanes) lane_pcs.insert(lane.pc);
  for (const uint64_t pc : lane_pcs) {
    const auto index = location.find_index(pc);
    written |= index ? location.graph.summarize_paths(location.index, *index).writes : RegisterSet().set();
  }
  for (size_t reg = 0; reg < kFirstUniformPredicate; ++reg) {
    if (reg < kFirstUniformRegister || reg >= kFirstPredicate) written.reset(reg);
  }
  return written;
}

// Returns the thread index of lane `lane_number` in the warp of `lane`, or nullopt if the block is too small.
std::optional<Dim3> compute_thread_index(const dump::Lane& lane, uint32_t lane_number, const Dim3& size) {
  const uint64_t x = size[0], y = size[1];
  const uint64_t linear = lane.thread[0] + x * (lane.thread[1] + y * lane.thread[2]) - lane.number + lane_number;
  if (x == 0 || y == 0 || linear / x / y >= size[2]) return std::nullopt;
  return Dim3{static_cast<uint32_t>(linear % x), static_cast<uint32_t>(linear / x % y),
              static_cast<uint32_t>(linear / x / y)};
}

}  // namespace

std::vector<CandidateThread> find_candidate_threads(const dump::Device& device, const dump::Warp& warp,
                                                    const CodeLocation& location) {
  const dump::Grid* grid = device.find_grid(warp.grid);
  if (grid == nullptr || warp.lanes.empty() || warp.lanes[0].registers.empty()) return {};
  const RegisterSet clobbered = find_clobbered_uniform_registers(warp, location);
  const uint32_t lane_count = location.get_instruction().memory
                                  ? std::min<uint32_t>(location.get_instruction().memory->lane_count, kWarpLaneCount)
                                  : kWarpLaneCount;

  std::vector<CandidateThread> candidates;
  for (uint32_t lane_number = 0; lane_number < lane_count; ++lane_number) {
    const auto live = std::ranges::find(warp.lanes, lane_number, &dump::Lane::number);
    const dump::Lane* lane = live != warp.lanes.end() ? &*live : nullptr;
    const auto thread =
        lane != nullptr ? lane->thread : compute_thread_index(warp.lanes[0], lane_number, grid->block_size);
    if (!thread) continue;

    ThreadInputs inputs;
    inputs.read_constant = [&](unsigned bank, uint64_t offset) -> std::optional<uint8_t> {
      if (bank == kAddressBank) return read_byte(location.function.addresses, offset);
      return bank == 0 ? read_launch_constant(*grid, device.sm_version, offset) : std::nullopt;
    };
    inputs.read_special_register = [&](unsigned special) -> std::optional<uint32_t> {
      if (special == kLaneIdRegister) return lane_number;
      if (special - kThreadIndexRegister < 3) return (*thread)[special - kThreadIndexRegister];
      if (special - kBlockIndexRegister < 3) return warp.block[special - kBlockIndexRegister];
      return special == kClusterRankRegister && !grid->clustered ? std::optional(0U) : std::nullopt;
    };
    const ThreadState thread_state =
        lane != nullptr ? ThreadState{location.find_index(lane->pc), build_register_file(warp, *lane), clobbered}
                        : ThreadState{};
    CandidateThread candidate{*thread, lane, recover_registers(location.graph, location.index, inputs, thread_state)};
    if (candidate.recovered.executed != RecoveredRegisters::Executed::no) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

}  // namespace cuwarden::diagnose
