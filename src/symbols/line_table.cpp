#include "symbols/line_table.h"

#include <dwarf.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "symbols/demangle.h"

namespace cuwarden::symbols {

// Reads past the end return zeros.
class LineTable::Reader {
 public:
  explicit Reader(std::string_view bytes) : remaining_(bytes) {}

  bool is_at_end() const { return remaining_.empty(); }

  std::string_view read_bytes(uint64_t size) {
    const std::string_view result = remaining_.substr(0, size);
    remaining_.remove_prefix(result.size());
    return result;
  }

  template <class T>
  T read_integer() {
    T value{};
    read_bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  uint64_t read_leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (unsigned shift = 7; shift < 77; shift += 7) {
      const auto byte = read_integer<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << (shift - 7);
      if (byte < 0x80) return is_signed && byte >= 0x40 && shift < 64 ? value | ~0ULL << shift : value;
    }
    return value;
  }

  std::string_view read_string() {
    const std::string_view result = read_bytes(remaining_.find('\0'));
    read_bytes(1);
    return result;
  }

 private:
  std::string_view remaining_;
};

LineTable::LineTable(std::string_view section, std::string_view strings) : strings_(strings) {
  for (Reader section_reader(section); !section_reader.is_at_end();)
    parse_unit(Reader(section_reader.read_bytes(section_reader.read_integer<uint32_t>())));
}

void LineTable::parse_unit(Reader unit) {
  const auto version = unit.read_integer<uint16_t>();
  if (version < 2 || version > 4) return;  // ptxas writes 2
  Reader header(unit.read_bytes(unit.read_integer<uint32_t>()));
  const auto min_instruction_length = header.read_integer<uint8_t>();
  header.read_bytes(version == 4 ? 2 : 1);
  const auto line_base = header.read_integer<int8_t>();
  const auto line_range = header.read_integer<uint8_t>();
  const auto opcode_base = header.read_integer<uint8_t>();
  const std::string_view argument_counts = header.read_bytes(opcode_base - 1);
  if (line_range == 0 || argument_counts.size() + 1 != opcode_base) return;

  std::vector<std::string_view> directories(1);
  for (std::string_view directory; !(directory = header.read_string()).empty();) directories.push_back(directory);
  std::vector<File>& files = files_.emplace_back(1);
  for (std::string_view name; !(name = header.read_string()).empty();) {
    const uint64_t directory_index = header.read_leb128();
    header.read_leb128();  // modification time
    header.read_leb128();  // file size
    files.push_back({directory_index < directories.size() ? directories[directory_index] : "", name});
  }
  const auto names_base =
      header.read_integer<uint32_t>();  // in a linked cubin, the offset of this unit's part of .debug_str

  Row row;
  std::vector<Row> rows;
  const auto run_extended_opcode = [&](Reader arguments) {
    switch (arguments.read_integer<uint8_t>()) {
      case DW_LNE_set_address: row.address = arguments.read_integer<uint64_t>(); break;
      case DW_LNE_NVIDIA_inlined_call: row.caller = arguments.read_leb128(); [[fallthrough]];
      case DW_LNE_NVIDIA_set_function_name: row.function = names_base + arguments.read_leb128(); break;
      case DW_LNE_end_sequence:
        if (!rows.empty() && rows[0].address != 0) sequences_.push_back({files_.size() - 1, row.address, rows});
        rows.clear();
        row = {};
        break;
      default: break;
    }
  };
  while (!unit.is_at_end()) {
    const auto opcode = unit.read_integer<uint8_t>();
    if (opcode >= opcode_base) {
      row.address += (opcode - opcode_base) / line_range * min_instruction_length;
      row.line += line_base + (opcode - opcode_base) % line_range;
      rows.push_back(row);
      continue;
    }
    switch (opcode) {
      case 0: run_extended_opcode(Reader(unit.read_bytes(unit.read_leb128()))); break;
      case DW_LNS_copy: rows.push_back(row); break;
      case DW_LNS_advance_pc: row.address += unit.read_leb128() * min_instruction_length; break;
      case DW_LNS_advance_line: row.line += unit.read_leb128(true); break;
      case DW_LNS_set_file: row.file = unit.read_leb128(); break;
      case DW_LNS_const_add_pc: row.address += (255 - opcode_base) / line_range * min_instruction_length; break;
      case DW_LNS_fixed_advance_pc: row.address += unit.read_integer<uint16_t>(); break;
      default:
        for (char remaining_count = argument_counts[opcode - 1]; remaining_count > 0; --remaining_count)
          unit.read_leb128();
    }
  }
}

std::vector<Frame> LineTable::resolve_frames(uint64_t address) const {
  // A kernel's sequence may span its subroutines, which have their own sequences.
  const Sequence* sequence = nullptr;
  for (const Sequence& candidate : sequences_) {
    const uint64_t start = candidate.rows[0].address;
    if (start > address || address >= candidate.end) continue;
    if (sequence == nullptr || start > sequence->rows[0].address) sequence = &candidate;
  }
  if (sequence == nullptr) return {};

  const std::vector<Row>& rows = sequence->rows;
  const std::vector<File>& files = files_[sequence->unit];
  std::vector<Frame> frames;
  size_t row_number = std::ranges::upper_bound(rows, address, {}, &Row::address) - rows.begin();
  for (size_t limit = rows.size() + 1; row_number != 0 && row_number < limit && frames.size() < 64;) {
    const Row& row = rows[row_number - 1];
    Frame& frame = frames.emplace_back();
    if (row.file != 0 && row.file < files.size()) {
      frame.file = (std::filesystem::path(files[row.file].directory) / files[row.file].name).lexically_normal();
      frame.line = row.line;
    }
    if (row.caller != 0 && row.function < strings_.size()) {
      frame.function = get_function_name(Reader(strings_.substr(row.function)).read_string());
    }
    limit = std::exchange(row_number, row.caller);
  }
  return frames;
}

}  // namespace cuwarden::symbols
