#include "code/analysis/exit_reachability.h"

#include "code/sass/instruction.h"

namespace cuwarden::code {
namespace {

// Decoding every instruction would slow down module loads, so instructions are filtered by opcode first.
enum ReachabilityOpcode : uint32_t {
  kBar = 0x11d,
  kCallAbsolute = 0x143,
  kCall = 0x144,
  kBranch = 0x147,
  kIndirectBranch = 0x149,  // the jumps follow
  kIndirectJump = 0x14c,
  kReturn = 0x150,
  kFirstStore = 0x185,  // the loads precede it
  kLastMemory = 0x1bf,
  kClusterBar = 0x1c7,
};

// STL, STS, SHFL, ATOMS (twice), CCTL, MEMBAR, SYNCS, ERRBAR, LDCU, LDGSTS and LDGDEPBAR write no global memory.
constexpr uint32_t kNoGlobalStore[] = {0x187, 0x188, 0x189, 0x18c, 0x18d, 0x18f,
                                       0x192, 0x1a7, 0x1ab, 0x1ac, 0x1ae, 0x1af};

constexpr bool may_store_global(uint32_t opcode) {
  return opcode >= kFirstStore && opcode <= kLastMemory && !std::ranges::binary_search(kNoGlobalStore, opcode);
}

// By opcode: false if the instruction is neither a global store, a barrier nor a transfer of control.
constexpr auto kAffectsReachability = [] {
  std::array<bool, 512> table{};
  for (uint32_t opcode = 0; opcode < table.size(); ++opcode) {
    table[opcode] = may_store_global(opcode) || opcode == kBar || opcode == kClusterBar ||
                    (opcode >= kCallAbsolute && opcode <= kReturn);
  }
  return table;
}();

}  // namespace

ExitReachability::ExitReachability(Bytes code, int sm) : lowest_reachable_(code.size() / kInstructionSize) {
  const int64_t size = std::ssize(lowest_reachable_);
  int64_t lowest_target = size;
  int64_t first_callee = size;
  bool has_return = false;
  for (int64_t index = size - 1; index >= 0; --index) {
    const Bytes bytes = code.subspan(index * kInstructionSize, kInstructionSize);
    const uint32_t opcode = read_value<uint16_t>(bytes) % kAffectsReachability.size();
    lowest_reachable_[index] = std::min(lowest_target, index);
    if (!kAffectsReachability[opcode]) continue;
    bool calls_unknown_code = opcode == kCallAbsolute;
    if (opcode == kBranch || opcode == kCall) {
      const std::optional<int64_t> distance = decode_instruction(bytes, sm).target;
      const int64_t target = distance ? std::max<int64_t>(index + *distance / int64_t{kInstructionSize}, 0) : 0;
      lowest_target = std::min(lowest_target, target);
      if (opcode == kCall) first_callee = std::min(first_callee, target);
      calls_unknown_code = !distance;
    }
    if (opcode >= kIndirectBranch && opcode <= kIndirectJump) lowest_target = 0;
    if (calls_unknown_code || may_store_global(opcode)) first_store_ = index;
    if (!last_barrier_ && (calls_unknown_code || opcode == kBar || opcode == kClusterBar)) last_barrier_ = index;
    has_return |= opcode == kReturn;
    lowest_reachable_[index] = std::min(lowest_target, index);
  }
  // A subroutine may return to any instruction.
  for (int64_t index = 0; index < size; ++index)
    lowest_reachable_[index] = has_return && index >= first_callee ? 0 : lowest_reachable_[lowest_reachable_[index]];
}

}  // namespace cuwarden::code
