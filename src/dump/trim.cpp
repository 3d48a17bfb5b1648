#include <set>

#include "code/container/elf_writer.h"
#include "dump/dump.h"
#include "dump/module.h"
#include "dump/reader.h"

namespace cuwarden::dump {
namespace {

using format::SectionType;

class Trimmer {
 public:
  explicit Trimmer(Bytes bytes)
      : sections_(bytes),
        state_(read_state(sections_)),
        writer_(sections_.get_elf().get_header()),
        new_section_indices_(sections_.get_opened_sections().size()) {}

  std::string build_trimmed_dump() {
    const code::Elf& elf = sections_.get_elf();
    std::vector<Table> kept_tables;
    for (uint32_t index = 1; index < elf.get_section_count(); ++index) {
      if (!sections_.get_opened_sections()[index]) continue;
      const Table& table = kept_tables.emplace_back(Table{elf.get_section(index)});
      if (get_table_type(table) == SectionType::registers || get_table_type(table) == SectionType::predicates)
        tables_with_registers_.insert(table.header.sh_link);
    }
    for (const Table& table : kept_tables) copy_table(table);  // the driver writes a table before its child tables
    const code::Section trim_marker{.header = {.sh_type = static_cast<uint32_t>(SectionType::trimmed)}};
    writer_.add_section(".cuwarden.trimmed", trim_marker, get_object_bytes(format::kTrimVersion));
    if (!state_.corruption_message.empty()) {
      const code::Section corruption_section{.header = {.sh_type = static_cast<uint32_t>(SectionType::corruption)}};
      writer_.add_section(".cuwarden.damage", corruption_section, get_string_bytes(state_.corruption_message));
    }
    return writer_.build_file();
  }

 private:
  static SectionType get_table_type(const Table& table) { return SectionType{table.header.sh_type}; }

  void copy_table(const Table& table) {
    const uint32_t parent = table.header.sh_link;
    uint32_t entry = table.header.sh_info;
    Bytes bytes = table.bytes;
    std::string rewritten;
    switch (get_table_type(table)) {
      case SectionType::trimmed:
      case SectionType::corruption: return;
      case SectionType::cubin:
        rewritten = extract_running_code(table);
        if (rewritten.empty()) return;
        break;
      case SectionType::lanes:
        if (!tables_with_registers_.contains(table.index)) rewritten = deduplicate_lanes(table);
        break;
      case SectionType::calls:
        bytes = get_innermost_calls(table);
        if (tables_with_registers_.contains(parent)) break;
        if (!new_lane_indices_.contains({parent, entry})) return;
        entry = new_lane_indices_[{parent, entry}];
        break;
      default: break;
    }
    if (!rewritten.empty()) bytes = get_string_bytes(rewritten);
    new_section_indices_[table.index] =
        writer_.add_section(sections_.get_elf().get_section_name(table), table, bytes,
                            parent < new_section_indices_.size() ? new_section_indices_[parent] : 0, entry);
  }

  std::string extract_running_code(const Table& table) const {
    const code::Elf& elf = sections_.get_elf();
    const uint32_t device = elf.get_section(elf.get_section(table.header.sh_link).header.sh_link).header.sh_info;
    const auto cubin = code::Cubin::parse_image(table.bytes);
    return cubin && device < state_.devices.size() ? strip_idle_code(*cubin, state_.devices[device]) : "";
  }

  static Bytes get_innermost_calls(const Table& calls) {
    return calls.bytes.first(std::min<size_t>(calls.size(), format::kMaxCalls) * calls.header.sh_entsize);
  }

  // A full GPU's lanes would take 15 MB, and nearly all have the same position as the previous lane.
  std::string deduplicate_lanes(const Table& lanes) {
    const auto get_calls = [&](uint32_t index) {
      return get_innermost_calls(sections_.open_table(SectionType::calls, lanes.index, index));
    };
    std::string distinct;
    for (uint32_t index = 0, count = 0; index < lanes.size(); ++index) {
      const auto lane = lanes.load_entry<format::Lane>(index);
      auto expected = lanes.load_entry<format::Lane>(index - 1);
      ++expected.number;
      ++expected.thread[0];
      if (index > 0 && lane == expected &&
          (lane.depth == 0 || std::ranges::equal(get_calls(index), get_calls(index - 1))))
        continue;
      distinct.append(reinterpret_cast<const char*>(lanes.get_entry_bytes(index).data()),
                      lanes.get_entry_bytes(index).size());
      new_lane_indices_[{lanes.index, index}] = count++;
    }
    return distinct;
  }

  SectionIndex sections_;
  State state_;
  code::ElfWriter writer_;
  std::vector<uint32_t> new_section_indices_;
  std::set<uint32_t> tables_with_registers_;                            // lane tables that are not deduplicated
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> new_lane_indices_;  // of the entries kept in the other lane tables
};

}  // namespace

std::string trim_dump(Bytes bytes) { return Trimmer(bytes).build_trimmed_dump(); }

}  // namespace cuwarden::dump
