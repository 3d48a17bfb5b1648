#include "unit/code/transform/warp_interpreter.h"

#include <format>

#include "code/sass/emulator.h"
#include "code/sass/instruction_bits.h"

namespace cuwarden::code {
namespace {

class WarpInterpreter {
 public:
  WarpInterpreter(Bytes code, int sm, unsigned register_limit, WarpState& state)
      : code_(code), sm_(sm), state_(state), lanes_(kWarpLaneCount) {
    add_registers(unallocated_registers_, register_limit, kZeroRegister);
    // Uniform registers start as ranges that contain every address, which a probe must not take for cached ones.
    for (Register reg = 0; reg < kRegisterCount; ++reg) {
      const uint32_t value = reg >= kFirstPredicate         ? reg % 2
                             : reg >= kFirstUniformRegister ? (reg % 4 < 2 ? 0 : UINT32_MAX)
                                                            : 0x9e3779b9U * (reg + 1);
      lanes_[0].set_value(reg, value);
    }
    std::ranges::fill(lanes_, lanes_[0]);
    inputs_.read_constant = [this](unsigned bank, uint64_t offset) {
      require_condition(bank == 0, "a constant bank other than 0");
      return static_cast<uint8_t>(state_.constants.get_bytes(offset, 1)[0]);
    };
    inputs_.read_special_register = [this](unsigned number) { return read_special_register(number); };
  }

  void run_until_exit() {
    constexpr int kMaxStepCount = 100'000;
    for (int step = 0; step < kMaxStepCount; ++step) {
      require_condition(offset_ < code_.size(), "a jump out of the code");
      const InstructionBits bits(code_.subspan(offset_), sm_);
      const Instruction instruction = decode_instruction(code_.subspan(offset_), sm_);
      require_condition((instruction.writes & unallocated_registers_).none(), "a write to an unallocated register");
      if (instruction.op < Op::branch || instruction.op > Op::exit) {
        execute_in_all_lanes(instruction, bits);
      } else if (is_transfer_taken(instruction, bits)) {
        if (instruction.op == Op::exit) return;
        state_.call_count += instruction.op == Op::call;
        offset_ += get_transfer_distance(instruction, bits);
        continue;
      }
      offset_ += kInstructionSize;
    }
    require_condition(false, "an endless loop");
  }

 private:
  void require_condition(bool condition, const char* problem) const {
    if (!condition) throw std::runtime_error(std::format("{} at offset {:#x} in lane {}", problem, offset_, lane_));
  }

  uint32_t read_register(Register reg) const {
    const std::optional<uint32_t> value = lanes_[lane_][reg];
    require_condition(value.has_value(), "a result that the emulator does not model");
    return *value;
  }

  bool read_predicate(const Operand& predicate) const {
    return (read_register(predicate.reg) != 0) != predicate.negated;
  }

  unsigned count_true_lanes(const Operand& first, const Operand& second) {
    unsigned count = 0;
    for (lane_ = 0; lane_ < kWarpLaneCount; ++lane_) count += read_predicate(first) && read_predicate(second);
    lane_ = 0;
    return count;
  }

  std::optional<uint32_t> read_special_register(unsigned number) const {
    if (number == kLaneIdRegister) return lane_;
    if (number == kClusterRankRegister) return 0;
    if (const unsigned axis = number - kThreadIndexRegister; axis < 3)
      return state_.first_thread[axis] + (axis == 0 ? lane_ : 0);
    if (const unsigned axis = number - kBlockIndexRegister; axis < 3) return state_.block[axis];
    return std::nullopt;
  }

  bool is_transfer_taken(const Instruction& instruction, const InstructionBits& bits) {
    const unsigned count = count_true_lanes(instruction.guard, instruction.p);
    const bool is_taken_if_any = instruction.may_fall_through && bits.get_bits(32, 2) == 1 && bits.get_bit(84);
    require_condition(is_taken_if_any || (!instruction.may_fall_through && count % kWarpLaneCount == 0),
                      "a divergent branch");
    return count != 0;
  }

  int64_t get_transfer_distance(const Instruction& instruction, const InstructionBits& bits) const {
    if (instruction.target) return *instruction.target;
    require_condition(instruction.op == Op::ret, "an indirect branch");
    // RET.REL adds a register pair to a target that is encoded like a branch's.
    const int64_t high_units = bits.get_signed_bits(34, 48);
    const int64_t units = sm_ >= 90 ? high_units * 256 + static_cast<int64_t>(bits.get_bits(16, 8)) : high_units;
    const Register pair = bits.get_register(24);
    return 4 * units + kInstructionSize + read_register(pair) + (uint64_t{read_register(pair + 1)} << 32);
  }

  // Each lane has a copy of the uniform registers.
  void execute_in_all_lanes(const Instruction& instruction, const InstructionBits& bits) {
    const std::string_view mnemonic = instruction.mnemonic;
    if (instruction.op == Op::barrier || mnemonic == "NOP" || mnemonic == "MEMBAR") return;
    if (mnemonic == "VOTE") {
      require_condition(bits.get_bits(72, 2) == 1 && instruction.destination == kZeroRegister, "an unsupported vote");
      return broadcast_value(instruction, instruction.predicate_results[0],
                             count_true_lanes(bits.get_predicate(87), kAlways) != 0);
    }
    if (mnemonic == "R2UR")
      return broadcast_value(instruction, instruction.destination, read_register(instruction.b.reg));
    const bool is_access = instruction.memory && instruction.memory->space != AddressSpace::constant;
    const bool is_modelled = instruction.op > Op::other && instruction.op < Op::branch;
    require_condition(is_modelled || mnemonic == "P2R" || mnemonic == "R2P", "an unsupported instruction");
    for (lane_ = 0; lane_ < kWarpLaneCount; ++lane_) {
      if (!read_predicate(instruction.guard)) continue;
      if (is_access) {
        execute_access(instruction, bits);
      } else if (is_modelled) {
        execute_instruction(instruction, inputs_, lanes_[lane_]);
      } else {
        execute_predicate_move(instruction, bits);
      }
    }
    lane_ = 0;
  }

  void broadcast_value(const Instruction& instruction, Register destination, uint32_t value) {
    require_condition(instruction.guard == kAlways, "a guarded warp-wide instruction");
    for (RegisterFile& registers : lanes_) registers.set_value(destination, value);
  }

  void execute_predicate_move(const Instruction& instruction, const InstructionBits& bits) {
    const RegisterSet mask = bits.get_predicate_mask();
    uint32_t word = read_register(bits.get_register(24));
    for (Register predicate = kFirstPredicate; predicate < kTruePredicate; ++predicate) {
      const unsigned bit = predicate - kFirstPredicate;
      if (!mask[predicate]) continue;
      if (instruction.mnemonic == "R2P") lanes_[lane_].set_value(predicate, word >> bit & 1);
      word = (word & ~(1U << bit)) | read_register(predicate) << bit;
    }
    lanes_[lane_].set_value(instruction.destination, word);
  }

  void execute_access(const Instruction& instruction, const InstructionBits& bits) {
    const MemoryOperand& memory = *instruction.memory;
    const bool is_global = memory.space <= AddressSpace::global;
    const std::optional<uint64_t> full_address = compute_address(memory, lanes_[lane_]);
    require_condition(full_address && *full_address % memory.width == 0, "an unknown or misaligned address");
    require_condition(memory.enabled == kAlways && memory.width <= 16 && !memory.is_signed, "an unsupported access");
    const uint64_t address = is_global ? *full_address : *full_address & 0xffffff;
    state_.accesses.push_back({offset_, lane_, memory.space, address, memory.width});
    ModelMemory& space = is_global                              ? state_.global
                         : memory.space == AddressSpace::shared ? state_.shared
                                                                : state_.local[lane_];
    const std::span<std::byte> bytes = space.get_bytes(address, memory.width);

    const unsigned word_count = (memory.width + 3) / 4;
    std::array<uint32_t, 4> loaded{}, stored{};
    std::memcpy(loaded.data(), bytes.data(), bytes.size());
    if (memory.access != AccessType::read) {
      const Register source = bits.get_register(32);
      for (unsigned word = 0; word < word_count && source != kZeroRegister; ++word)
        stored[word] = read_register(source + word);
      if (memory.access == AccessType::atomic) {
        require_condition(memory.width == 4 && bits.get_bits(87, 3) == 0, "an atomic other than a 32-bit addition");
        stored[0] += loaded[0];
      }
      std::memcpy(bytes.data(), stored.data(), bytes.size());
    }
    for (unsigned word = 0; word < word_count && instruction.destination != kZeroRegister; ++word)
      lanes_[lane_].set_value(instruction.destination + word, loaded[word]);
  }

  Bytes code_;
  int sm_;
  WarpState& state_;
  std::vector<RegisterFile> lanes_;
  RegisterSet unallocated_registers_;
  ThreadInputs inputs_;
  uint32_t offset_ = 0;
  unsigned lane_ = 0;
};

}  // namespace

void ModelMemory::map_region(uint64_t address, size_t size) {
  std::byte* bytes = (regions[address] = std::vector<std::byte>(size)).data();
  for (size_t index = 0; index < size; ++index)
    bytes[index] = static_cast<std::byte>((address + index) * 0x9e3779b97f4a7c15 >> 56);
}

std::span<std::byte> ModelMemory::get_bytes(uint64_t address, size_t size) {
  if (const auto next = regions.upper_bound(address); next != regions.begin()) {
    auto& [begin, bytes] = *std::prev(next);
    if (size <= bytes.size() && address - begin <= bytes.size() - size) return {bytes.data() + (address - begin), size};
  }
  throw std::runtime_error(std::format("{} bytes at {:#x} are not mapped", size, address));
}

void interpret_warp(Bytes code, int sm, unsigned register_limit, WarpState& state) {
  WarpInterpreter(code, sm, register_limit, state).run_until_exit();
}

}  // namespace cuwarden::code
