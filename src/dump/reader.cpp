#include "dump/reader.h"

#include <bit>
#include <format>
#include <stdexcept>

#include "code/sass/instruction.h"
#include "dump/dump.h"
#include "dump/instrumented_code.h"
#include "dump/module.h"

namespace cuwarden::dump {
namespace {

using format::SectionType;

constexpr uint32_t kWarpSize = 32;
constexpr size_t kMaxWarpsWithRegisters = 32;
constexpr size_t kMaxWarpsInCheckRoutine = 64;  // whose registers are read for the return address
constexpr size_t kMaxWarps = 1 << 16;           // an H100 holds 8,448
constexpr uint32_t kMaxDevices = 64, kMaxGrids = 4096;

std::optional<uint64_t> get_value_if_valid(uint32_t valid, uint64_t value) {
  return valid != 0 ? std::optional(value) : std::nullopt;
}

std::vector<uint32_t> read_words(const Table& table) {
  std::vector<uint32_t> words(std::min<size_t>(table.bytes.size() / sizeof(uint32_t), 256));
  for (size_t index = 0; index < words.size(); ++index)
    words[index] = code::read_value<uint32_t>(table.bytes, index * sizeof(uint32_t));
  return words;
}

std::optional<uint8_t> read_predicate_mask(const Table& table) {
  const std::vector<uint32_t> words = read_words(table);
  if (words.size() < 7) return std::nullopt;
  uint8_t bits = 0;
  for (unsigned index = 0; index < 7; ++index) bits |= (words[index] != 0) << index;
  return bits;
}

class DeviceReader {
 public:
  DeviceReader(SectionIndex& sections, uint32_t device_table, uint32_t entry)
      : sections_(sections),
        device_table_(device_table),
        entry_(entry),
        contexts_(open_device_table(SectionType::contexts)) {}

  void read_device(Device& device) {
    read_grids(device);
    read_sms(device);
    std::set<uint64_t> addresses = collect_code_addresses(device);
    for (const WarpRecord& record : warp_records_) add_code_addresses(record.warp, addresses);
    const std::vector<code::Cubin> cubins = addresses.empty() ? std::vector<code::Cubin>() : read_cubins();
    InstrumentedCode instrumented(cubins, addresses, device.sm_version);
    for (SmFault& fault : device.faults) instrumented.restore_error_pc(fault.error_pc);
    for (WarpRecord& record : warp_records_) instrumented.restore_error_pc(record.warp.error_pc);

    const auto get_sort_key = [](const WarpRecord& record) {
      const Warp& warp = record.warp;
      const Dim3 first = warp.lanes.empty() ? Dim3{} : warp.lanes[0].thread;
      return std::tuple(!record.faulted, warp.error_pc.value_or(UINT64_MAX), warp.grid, warp.block[2], warp.block[1],
                        warp.block[0], first[2], first[1], first[0]);
    };
    std::ranges::stable_sort(warp_records_, {}, get_sort_key);
    for (size_t routine_warp_count = 0; WarpRecord& record : warp_records_) {
      if ((record.faulted && device.warps.size() < kMaxWarpsWithRegisters) ||
          (instrumented.is_in_check_routine(record.warp) && routine_warp_count++ < kMaxWarpsInCheckRoutine))
        read_registers(record);
      instrumented.restore_lanes(record.warp);
      device.warps.push_back(std::move(record.warp));
    }

    addresses = collect_code_addresses(device);
    instrumented.add_original_addresses(addresses);
    for (const code::Cubin& cubin : cubins) add_functions(cubin, addresses, device);
    instrumented.restore_functions(device);
  }

 private:
  struct WarpRecord {
    Warp warp;
    uint32_t table, entry;
    bool faulted = false;
  };

  Table open_device_table(SectionType type) { return sections_.open_table(type, device_table_, entry_); }

  void read_grids(Device& device) {
    const Table grids = open_device_table(SectionType::grids);
    for (uint32_t index = 0; index < std::min(grids.size(), kMaxGrids); ++index) {
      const auto entry = grids.load_entry<format::Grid>(index);
      const Bytes parameters = sections_.open_table(SectionType::parameters, grids.index, index).bytes;
      Grid& grid = device.grids.emplace_back(Grid{entry.id, entry.entry, entry.size, entry.block_size});
      grid.clustered = std::ranges::max(entry.cluster_size) > 1;
      grid.parameters_offset = entry.parameters_offset;
      grid.parameters.assign(parameters.begin(), parameters.end());
      for (uint32_t context_index = 0; context_index < contexts_.size(); ++context_index) {
        const auto context = contexts_.load_entry<format::Context>(context_index);
        if (context.id != entry.context) continue;
        grid.shared_window = context.shared_window;
        grid.local_window = context.local_window;
        break;
      }
    }
  }

  void read_sms(Device& device) {
    const Table sms = open_device_table(SectionType::sms);
    for (uint32_t sm_index = 0; sm_index < sms.size(); ++sm_index) {
      const auto sm = sms.load_entry<format::Sm>(sm_index);
      if (sm.exception != Exception::none)
        device.faults.push_back({sm.id, sm.exception, get_value_if_valid(sm.has_error_pc, sm.error_pc)});
      const Table blocks = sections_.open_table(SectionType::blocks, sms.index, sm_index);
      for (uint32_t block_index = 0; block_index < blocks.size(); ++block_index) {
        const auto block = blocks.load_entry<format::Block>(block_index);
        const Table warps = sections_.open_table(SectionType::warps, blocks.index, block_index);
        for (uint32_t warp_index = 0; warp_index < warps.size() && warp_records_.size() < kMaxWarps; ++warp_index) {
          const auto entry = warps.load_entry<format::Warp>(warp_index);
          Warp warp{sm.id,
                    block.grid,
                    block.index,
                    entry.valid,
                    entry.active,
                    entry.at_breakpoint != 0,
                    get_value_if_valid(entry.has_error_pc, entry.error_pc)};
          if (entry.shared_bytes != 0) warp.shared_bytes = entry.shared_bytes;
          read_lanes(sections_.open_table(SectionType::lanes, warps.index, warp_index), warp);
          const bool faulted = warp.has_faulted();
          warp_records_.push_back({std::move(warp), warps.index, warp_index, faulted});
        }
      }
    }
  }

  void read_lanes(const Table& lanes, Warp& warp) {
    const auto restore_omitted_lanes = [&](uint32_t end) {
      if (!sections_.is_trimmed() || warp.lanes.empty()) return;
      for (uint32_t number = warp.lanes.back().number + 1; number < end && (warp.valid >> number & 1) != 0; ++number) {
        Lane next = warp.lanes.back();
        next.number = number;
        ++next.thread[0];
        warp.lanes.push_back(std::move(next));
      }
    };
    if (lanes.size() != 0) warp.lanes.reserve(std::popcount(warp.valid));
    for (uint32_t index = 0; index < std::min(lanes.size(), kWarpSize); ++index) {
      const auto entry = lanes.load_entry<format::Lane>(index);
      if (entry.number >= kWarpSize || (!warp.lanes.empty() && entry.number <= warp.lanes.back().number)) break;
      restore_omitted_lanes(entry.number);
      Lane& lane = warp.lanes.emplace_back(Lane{entry.number, entry.thread, entry.exception, entry.pc, entry.depth});
      const Table calls = entry.depth != 0 ? sections_.open_table(SectionType::calls, lanes.index, index) : Table{};
      for (uint32_t call_index = 0; call_index < std::min<size_t>(calls.size(), format::kMaxCalls); ++call_index) {
        lane.callers.push_back(calls.load_entry<format::Call>(call_index).return_address);
      }
    }
    restore_omitted_lanes(kWarpSize);
  }

  void read_registers(WarpRecord& record) {
    Warp& warp = record.warp;
    warp.uniform_registers =
        read_words(sections_.open_table(SectionType::uniform_registers, record.table, record.entry));
    warp.uniform_predicates =
        read_predicate_mask(sections_.open_table(SectionType::uniform_predicates, record.table, record.entry));
    const uint32_t lanes = sections_.open_table(SectionType::lanes, record.table, record.entry).index;
    for (uint32_t index = 0; index < warp.lanes.size(); ++index) {
      warp.lanes[index].registers = read_words(sections_.open_table(SectionType::registers, lanes, index));
      warp.lanes[index].predicates = read_predicate_mask(sections_.open_table(SectionType::predicates, lanes, index));
      correct_assertion_pc(warp.lanes[index]);
    }
  }

  // After a failed assertion the driver may give a stale PC from earlier in the function, as driver 580 does once the
  // warp has diverged. The call's return address is still in R20 and R21.
  static void correct_assertion_pc(Lane& lane) {
    constexpr size_t kReturnRegister = 20;
    constexpr uint64_t kMaxDistanceBytes = 16 << 20;
    if (lane.exception != Exception::assertion || lane.registers.size() < kReturnRegister + 2) return;
    const uint64_t address = lane.registers[kReturnRegister] | uint64_t{lane.registers[kReturnRegister + 1]} << 32;
    const uint64_t distance = std::max(address, lane.pc) - std::min(address, lane.pc);
    if (distance < kMaxDistanceBytes && distance % code::kInstructionSize == 0) lane.pc = address;
  }

  std::vector<code::Cubin> read_cubins() {
    std::vector<code::Cubin> cubins;
    for (uint32_t context_index = 0; context_index < contexts_.size(); ++context_index) {
      const Table modules = sections_.open_table(SectionType::modules, contexts_.index, context_index);
      for (uint32_t module_index = 0; module_index < modules.size(); ++module_index) {
        if (const auto cubin =
                code::Cubin::parse_image(sections_.open_table(SectionType::cubin, modules.index, module_index).bytes)) {
          cubins.push_back(*cubin);
        }
      }
    }
    return cubins;
  }

  SectionIndex& sections_;
  uint32_t device_table_, entry_;
  Table contexts_;
  std::vector<WarpRecord> warp_records_;
};

}  // namespace

State read_state(SectionIndex& sections) {
  State state;
  const Table devices = sections.open_table(SectionType::devices);
  if (devices.size() == 0) throw std::runtime_error("the core dump is corrupt: it has no table of GPUs");
  for (uint32_t index = 0; index < std::min(devices.size(), kMaxDevices); ++index) {
    const auto entry = devices.load_entry<format::Device>(index);
    Device& device = state.devices.emplace_back(
        Device{std::string(sections.get_string(entry.name)), entry.ordinal, entry.pci_bus, entry.pci_device,
               static_cast<uint16_t>(entry.major * 10 + entry.minor), entry.sm_count});
    DeviceReader(sections, devices.index, index).read_device(device);
  }
  if (const auto metadata = code::read_value<format::Metadata>(sections.open_table(SectionType::metadata).bytes);
      metadata.driver_major != 0) {
    state.driver = std::format("{}.{:02}", metadata.driver_major, metadata.driver_minor);
  }
  state.corruption_message = sections.describe_corruption();
  return state;
}

State read_dump(Bytes bytes) {
  SectionIndex sections(bytes);
  return read_state(sections);
}

}  // namespace cuwarden::dump
