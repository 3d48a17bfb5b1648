// Runs a kernel of tests/fixtures/code/interpreted_kernels.cu in the warp interpreter, with the data that the agent
// would give its probes.
#pragma once

#include <gmock/gmock.h>

#include <random>

#include "code/container/cubin_editor.h"
#include "code/transform/probe_emitter.h"
#include "core/fill_pattern.h"
#include "unit/code/checked_fixtures.h"
#include "unit/code/transform/warp_interpreter.h"

namespace cuwarden::code {

constexpr int kRowCount = 3, kSlotCount = kRowCount * kWarpLaneCount;
constexpr uint32_t kStackTop = 0xfffdc0;

// The heap crosses a multiple of 4 GiB inside `kData`. All its bytes outside the live buffers are poisoned.
constexpr uint64_t kHeap = 0x7f12'ffff'ff00 - 0x80, kHeapSize = 0x1000;
constexpr Bounds make_buffer(uint64_t offset, uint64_t size) { return {kHeap + offset, kHeap + offset + size}; }
constexpr Bounds kData = make_buffer(0x100, 0x100), kOther = make_buffer(0x300, 0x100);
constexpr Bounds kFreed = make_buffer(0x500, 0x100), kPointers = make_buffer(0x700, 8 * kSlotCount);
constexpr Bounds kIndices = make_buffer(0xb00, 4 * kSlotCount), kOutput = make_buffer(0xd00, 4 * kWarpLaneCount);
constexpr std::array kLiveBuffers = {kData, kOther, kPointers, kIndices, kOutput};
constexpr std::array kArgumentBuffers = {kData, kPointers, kIndices, kOutput};

constexpr uint64_t kSiteCounters = 0x7e00'0000'0000, kRecordCounter = 0x7e01'0000'0000;
constexpr uint64_t kRecords = 0x7e02'0000'0000, kPoisonTable = 0x7e03'0000'0000, kLaunchId = 0x8000'0001'0000'0002;
constexpr uint32_t kFirstRecord = 2 * kProbeRecordCount - 1;  // so that the ring wraps around

enum class PointerKind { parameter, loaded, selected, none };

struct InterpretedKernel {
  const char* name;
  PointerKind pointer;
  int first_index, last_index;  // of those that are valid
  bool skips_negative_indices = false;
};

struct LaunchInputs {
  std::array<uint64_t, kSlotCount> pointers;
  std::array<int32_t, kSlotCount> indices;
  std::vector<uint32_t> unwritten_words;  // of `kData`; they have the fill pattern
  uint32_t isolated_words = kAllWords;
};

// All accesses are valid, and each row reaches both ends of the array.
inline LaunchInputs make_valid_inputs(const InterpretedKernel& kernel, std::mt19937& random) {
  LaunchInputs inputs{};
  for (int slot = 0; slot < kSlotCount; ++slot) {
    inputs.pointers[slot] = kernel.pointer != PointerKind::selected ? kData.begin : random() % 2 * kOther.begin;
    inputs.indices[slot] = slot % 16 == 5   ? kernel.first_index
                           : slot % 16 == 6 ? kernel.last_index
                                            : kernel.first_index + random() % (kernel.last_index - kernel.first_index);
  }
  return inputs;
}

enum class RegisterMode { own_registers, spills, uniform_spill_base };

// One kernel, before and after rewriting.
class ProbeHarness {
 public:
  ProbeHarness(int sm, RegisterMode mode, const InterpretedKernel& kernel, CheckSet checks = {})
      : sm_(sm), kernel_(kernel), image_(read_file(std::format("{}/interpreted_{}.cubin", INTERPRETED_CUBINS, sm))) {
    const Cubin cubin = Cubin::parse_image(to_bytes(image_)).value();
    const Function function = get_function(cubin, kernel.name);
    if (mode == RegisterMode::uniform_spill_base) {
      // Like hand-written code, it then uses R1 as an ordinary register.
      const auto stack_pointer_load = read_value<InstructionWord>(function.code);
      const InstructionWord word =
          set_scheduling(encode_add(kStackPointer, kStackPointer, make_immediate(1)), {.stall = kMaxStall});
      EXPECT_EQ(decode_instruction(get_object_bytes(stack_pointer_load), sm).destination, kStackPointer);
      std::memcpy(&image_[function.code.data() - to_bytes(image_).data()], &word, sizeof word);
    }
    checked_ = build_checked_kernel(cubin, function, {sm, mode == RegisterMode::own_registers ? 255U : 0U, checks},
                                    resolve_test_variable)
                   .value();
  }

  // Returns the first difference between the rewritten kernel and the reference, or "".
  std::string find_difference(const LaunchInputs& inputs) try {
    WarpState original = run_kernel(to_bytes(image_), inputs), rewritten = run_kernel(checked_.cubin, inputs);
    call_count = rewritten.call_count;
    const std::map<uint32_t, std::string> expected = list_expected_findings(original);
    const std::map<uint32_t, std::string> actual = list_recorded_findings(rewritten);
    if (actual != expected) {
      return std::format("recorded {} instead of {}", ::testing::PrintToString(actual),
                         ::testing::PrintToString(expected));
    }
    const bool is_equal = original.global.regions[kHeap] == rewritten.global.regions[kHeap] &&
                          original.shared.regions == rewritten.shared.regions;
    return is_equal ? "" : "the results differ";
  } catch (const std::runtime_error& error) {
    return error.what();
  }

  struct RecordedSite {
    AccessSite site;
    ProbeRecord record;
    uint32_t count;
  };

  // Also expects the original's output.
  std::vector<RecordedSite> list_recorded_sites(const LaunchInputs& inputs, bool has_defined_output = true) const {
    WarpState state = run_kernel(checked_.cubin, inputs);
    if (has_defined_output) {
      EXPECT_EQ(state.global.regions[kHeap], run_kernel(to_bytes(image_), inputs).global.regions[kHeap]);
    }
    std::vector<RecordedSite> sites;
    for (uint32_t number = kFirstRecord; number != state.global.load_value<uint32_t>(kRecordCounter); ++number) {
      const auto record = state.global.load_value<ProbeRecord>(get_record_address(number));
      sites.push_back({checked_.sites.at(record.site.site), record,
                       state.global.load_value<uint32_t>(kSiteCounters + 4 * record.site.site)});
    }
    return sites;
  }

  // Replaces the added instructions that have `mnemonic` with NOP.
  void erase_added_instructions(std::string_view mnemonic) {
    const Bytes code = get_function(*Cubin::parse_image(checked_.cubin), kernel_.name).code;
    const size_t original_size = get_function(*Cubin::parse_image(to_bytes(image_)), kernel_.name).code.size();
    for (size_t offset = original_size; offset < code.size(); offset += kInstructionSize) {
      if (decode_instruction(code.subspan(offset), sm_).mnemonic == mnemonic)
        write_value(checked_.cubin, code.data() - checked_.cubin.data() + offset, encode_nop());
    }
  }

  size_t invalid_count = 0;  // of the latest launch's accesses, in the reference
  size_t call_count = 0;     // of the check routine

 private:
  WarpState run_kernel(Bytes image, const LaunchInputs& inputs) const {
    const Cubin cubin = Cubin::parse_image(image).value();
    const Function function = get_function(cubin, kernel_.name);
    CubinEditor editor(cubin);
    editor.add_section(function.section);
    editor.add_section(cubin.find_section(".nv.info")->index);

    WarpState state{.first_thread = {0, 2, 3}, .block = {4, 5, 6}};
    // The stack and shared memory have one more byte at each end, for the invalid accesses.
    const uint32_t stack_size = editor.get_symbol_attribute(function.symbol, attribute::kStackSize).value();
    for (ModelMemory& local : state.local) local.map_region(kStackTop - stack_size - 1, stack_size + 2);
    state.shared.map_region(0, checked_.static_shared_size + 1);
    state.shared.map_region(0xffffff, 1);
    state.global.map_region(kHeap, kHeapSize);
    state.global.store_value(kPointers.begin, inputs.pointers);
    state.global.store_value(kIndices.begin, inputs.indices);
    for (const uint32_t word : inputs.unwritten_words)
      state.global.store_value(kData.begin + 4 * word, kUninitializedWord);

    const Parameter added = checked_.parameters.back();
    state.constants.map_region(0, checked_.parameters_offset + added.offset + added.size);
    state.constants.store_value(sm_ < 100 ? 0x28 : 0x37c, kStackTop);
    for (size_t index = 0; index < kArgumentBuffers.size(); ++index)
      state.constants.store_value(checked_.parameters_offset + 8 * index, kArgumentBuffers[index].begin);
    state.constants.store_value(checked_.parameters_offset + 8 * kArgumentBuffers.size(), kRowCount);
    write_probe_memory(state.global);
    write_probe_parameter(state.constants, checked_.parameters_offset + added.offset, inputs);
    interpret_warp(function.code, sm_, editor.get_register_count(function) - 2, state);
    return state;
  }

  // As the agent's ProbeMemory does. Only the records that may be written are mapped.
  void write_probe_memory(ModelMemory& global) const {
    global.regions[kSiteCounters].resize(sizeof(uint32_t) * checked_.sites.size());
    global.map_region(kRecordCounter, sizeof(uint32_t));
    global.store_value(kRecordCounter, kFirstRecord);
    for (uint32_t index = 0; index < 4; ++index)
      global.map_region(get_record_address(kFirstRecord + index), sizeof(ProbeRecord));

    std::array<Bounds, std::bit_ceil(kLiveBuffers.size() + 3)> table{};
    table.fill({kMaxValidAddress, 0});
    table[0] = {make_table_descriptor(kPoisonTable, table.size()), kMinValidAddress};
    for (size_t index = 0; index <= kLiveBuffers.size(); ++index) {
      table[index + 1] = {index == 0 ? kHeap : kLiveBuffers[index - 1].end,
                          index == kLiveBuffers.size() ? kHeap + kHeapSize : kLiveBuffers[index].begin};
    }
    global.map_region(kPoisonTable, sizeof table);
    global.store_value(kPoisonTable, table);
  }

  static uint64_t get_record_address(uint32_t number) {
    return kRecords + number % kProbeRecordCount * sizeof(ProbeRecord);
  }

  // As the agent's VariantArguments does. The second result is whether the bounds are certain.
  std::pair<Bounds, bool> resolve_source(const BoundsSource& source) const {
    if (source.space == AddressSpace::local) return {{0, checked_.stack_size}, true};
    if (source.space == AddressSpace::shared)
      return {{source.array_begin, source.array_end != 0 ? source.array_end : checked_.static_shared_size}, true};
    std::pair<Bounds, bool> resolved{};
    int pointer_count = 0;
    for (const PointerSource candidate : source.possible) {
      const uint32_t index = (candidate.offset - checked_.parameters_offset) / 8;
      if (index >= kArgumentBuffers.size()) continue;
      const bool is_always_added = std::ranges::contains(source.certain, candidate);
      if (++pointer_count == 1 || is_always_added)
        resolved = {kArgumentBuffers[index], is_always_added && !source.has_difference};
    }
    resolved.second &= pointer_count == 1;
    return resolved;
  }

  void write_probe_parameter(ModelMemory& constants, uint64_t offset, const LaunchInputs& inputs) const {
    const auto append_value = [&](const auto& value) {
      constants.store_value(std::exchange(offset, offset + sizeof value), value);
    };
    // With this block shape, the warp's threads are numbered from 8 on.
    append_value(ProbeParameters{kSiteCounters, kRecordCounter, kRecords, kPoisonTable, kLaunchId,
                                 checked_.static_shared_size, kFillWidth * kWarpLaneCount, 1, 2,
                                 inputs.isolated_words});
    for (const BoundsSource& source : checked_.sources) {
      const auto [bounds, is_certain] = resolve_source(source);
      append_value(is_certain ? bounds : Bounds{kUncertainBounds, 0});
    }
    for (const GroupRange& range : checked_.ranges) {
      const BoundsSource& source = checked_.sources[range.source];
      append_value(compute_group_bounds(range, source.space, resolve_source(source).first));
    }
  }

  bool is_access_valid(const ExecutedAccess& access) const {
    const auto contains_access = [&](const Bounds& bounds) {
      return bounds.begin <= access.address && access.address + access.width <= bounds.end;
    };
    const uint64_t shared_begin = sm_ >= 90 ? 1024 : 0, array_size = kernel_.last_index + 1;
    if (access.space == AddressSpace::shared) return contains_access({shared_begin, shared_begin + array_size});
    if (access.space == AddressSpace::local) return contains_access({kStackTop - array_size, kStackTop});
    // A parameter may not be used to reach another live buffer.
    return kernel_.pointer == PointerKind::parameter ? std::ranges::any_of(kArgumentBuffers, contains_access)
                                                     : std::ranges::any_of(kLiveBuffers, contains_access);
  }

  static std::string format_finding(const ProbeRecord& record, uint32_t count) {
    return std::format("{} bytes at {:#x} by thread {} of block {} in launch {:#x}, count {}", +record.site.width,
                       record.address, ::testing::PrintToString(record.thread), ::testing::PrintToString(record.block),
                       record.launch_id, count);
  }

  // Both return findings by the offset of the original instruction.
  std::map<uint32_t, std::string> list_expected_findings(const WarpState& state) {
    std::map<uint32_t, std::vector<ExecutedAccess>> invalid_accesses;
    for (const ExecutedAccess& access : state.accesses) {
      if (!is_access_valid(access)) invalid_accesses[access.offset].push_back(access);
    }
    std::map<uint32_t, std::string> findings;
    invalid_count = 0;
    for (const auto& [offset, accesses] : invalid_accesses) {
      const ExecutedAccess& first = accesses.front();
      const uint64_t stack_offset = (first.address - (kStackTop - checked_.stack_size)) & 0xffffff;
      findings[offset] = format_finding({.site = {.width = first.width},
                                         .address = first.space == AddressSpace::local ? stack_offset : first.address,
                                         .launch_id = kLaunchId,
                                         .thread = {first.lane, state.first_thread[1], state.first_thread[2]},
                                         .block = state.block},
                                        accesses.size());
      invalid_count += accesses.size();
    }
    return findings;
  }

  std::map<uint32_t, std::string> list_recorded_findings(WarpState& state) const {
    std::map<uint32_t, std::string> findings;
    const auto load_count = [&](uint32_t site) { return state.global.load_value<uint32_t>(kSiteCounters + 4 * site); };
    for (uint32_t number = kFirstRecord; number != state.global.load_value<uint32_t>(kRecordCounter); ++number) {
      const auto record = state.global.load_value<ProbeRecord>(get_record_address(number));
      if (record.stamp != number + 1 || record.site.site >= checked_.sites.size())
        throw std::runtime_error(
            std::format("record {} has stamp {} and site {}", number, record.stamp, +record.site.site));
      findings[checked_.sites[record.site.site].offset] += format_finding(record, load_count(record.site.site));
    }
    for (uint32_t site = 0; site < checked_.sites.size(); ++site) {
      if (load_count(site) != 0) findings.try_emplace(checked_.sites[site].offset, "a count without a record");
    }
    return findings;
  }

  int sm_;
  InterpretedKernel kernel_;
  std::string image_;
  CheckedKernel checked_;
};

using ExecutionMode = std::pair<int, RegisterMode>;

inline std::string format_parameter_name(const ::testing::TestParamInfo<ExecutionMode>& test) {
  constexpr std::array kModeNames = {"own_registers", "spills", "uniform_spill_base"};
  return std::format("sm_{}_{}", test.param.first, kModeNames[std::to_underlying(test.param.second)]);
}

// From sm_100 on, a kernel without a stack pointer is not rewritten if it needs spills.
constexpr ExecutionMode kExecutionModes[] = {
    {75, RegisterMode::own_registers},  {75, RegisterMode::spills}, {75, RegisterMode::uniform_spill_base},
    {90, RegisterMode::own_registers},  {90, RegisterMode::spills}, {90, RegisterMode::uniform_spill_base},
    {120, RegisterMode::own_registers}, {120, RegisterMode::spills}};

}  // namespace cuwarden::code
