// Converts a recorded dump to the one that the same fault gives under --sanitize.
#pragma once

#include "code/container/relocated_cubin.h"
#include "code/transform/checked_kernel.h"
#include "unit/dump/dump_fixtures.h"

namespace cuwarden::dump {

struct VariantOptions {
  uint32_t max_register_count = 255;  // with too few, the probes use the kernel's dead registers, and spill
  bool keeps_original = true;         // the variant then has another address and no line table
};

class InstrumentedDump {
 public:
  InstrumentedDump(const std::string& name, VariantOptions options = {})
      : plain_dump_(read_fixture_dump(name)), options_(options) {
    plain = read_dump(get_string_bytes(plain_dump_)).devices.at(0);
    original_address = plain.grids.empty() ? plain.functions.at(0).address : plain.grids[0].entry;
    variant_address = original_address + (options.keeps_original ? 1 << 28 : 0);
    const code::Elf elf = code::Elf::parse_image(get_string_bytes(plain_dump_)).value();
    for (uint32_t index = 1; index < elf.get_section_count(); ++index) {
      const code::Section section = elf.get_section(index);
      if (SectionType{section.header.sh_type} != SectionType::cubin) continue;
      const code::Cubin cubin = code::Cubin::parse_image(section.bytes).value();
      for (const code::Function& kernel : cubin.list_functions()) {
        if (!kernel.is_kernel || kernel.address != original_address) continue;
        cubin_section_ = section;
        build_variant(cubin, kernel);
      }
    }
  }

  // Returns the address in the variant of the instruction at `address` in the original. Others are unchanged.
  uint64_t find_variant_address(uint64_t address) const {
    const uint64_t offset = address - original_address;
    if (offset >= plain.find_function(original_address)->code.size()) return address;
    const code::OriginalCode original = code::OriginalCode::recover_code(variant_code, plain.sm_version).value();
    for (size_t moved = 0; moved < variant_code.size(); moved += code::kInstructionSize) {
      if (original.is_displaced_instruction(moved) && original.find_original_offset(moved) == offset)
        return variant_address + moved;
    }
    return variant_address + offset;
  }

  // Applies `edit_section` last, as in edit_sections().
  std::string build_dump(const std::function<void(SectionType, Elf64_Shdr&, std::string&)>& edit_section =
                             [](SectionType, Elf64_Shdr&, std::string&) {}) const {
    const code::Elf elf = code::Elf::parse_image(get_string_bytes(plain_dump_)).value();
    const code::Section modules = elf.get_section(cubin_section_.header.sh_link);
    ElfWriter writer(elf.get_header());
    for (uint32_t index = 1; index < elf.get_section_count(); ++index) {
      code::Section section = elf.get_section(index);
      std::string contents(reinterpret_cast<const char*>(section.bytes.data()), section.bytes.size());
      move_addresses(section.header, contents);
      if (index == modules.index && options_.keeps_original) contents.append(modules.header.sh_entsize, '\0');
      if (index == cubin_section_.index && !options_.keeps_original) contents = variant_cubin_;
      edit_section(SectionType{section.header.sh_type}, section.header, contents);
      writer.add_section(elf.get_section_name(section), section, get_string_bytes(contents), section.header.sh_link,
                         section.header.sh_info);
    }
    if (options_.keeps_original) {
      writer.add_section(".variant", cubin_section_, get_string_bytes(variant_cubin_), modules.index,
                         modules.bytes.size() / modules.header.sh_entsize);
    }
    return writer.build_file();
  }

  // Replaces the 64-bit member at `member_offset` of each entry of a table with the result of `convert`.
  static void convert_members(const Elf64_Shdr& header, std::string& contents, size_t member_offset,
                              const std::function<uint64_t(uint64_t)>& convert) {
    for (size_t offset = member_offset; offset + sizeof(uint64_t) <= contents.size(); offset += header.sh_entsize) {
      const uint64_t value = convert(code::read_value<uint64_t>(get_string_bytes(contents), offset));
      std::memcpy(&contents[offset], &value, sizeof value);
    }
  }

  Device plain;
  uint64_t original_address = 0, variant_address = 0;
  code::Buffer variant_code;

 private:
  void build_variant(const code::Cubin& cubin, const code::Function& kernel) {
    const auto resolve_variable = [&](std::string_view name) {
      uint32_t index = 1;
      while (cubin.get_symbol_name(cubin.get_symbol(index)) != name) ++index;
      return std::optional(cubin.get_symbol(index).st_value);
    };
    const code::CheckedKernel checked =
        code::build_checked_kernel(cubin, kernel, {plain.sm_version, options_.max_register_count}, resolve_variable)
            .value();
    parameter_bytes_ = checked.parameters.back().offset + checked.parameters.back().size;
    const std::string image(reinterpret_cast<const char*>(checked.cubin.data()), checked.cubin.size());
    const code::Cubin variant = code::Cubin::parse_image(checked.cubin).value();
    variant_cubin_ = image;
    const auto write_at = [&](uint64_t offset, const auto& value) {
      std::memcpy(&variant_cubin_[offset], &value, sizeof value);
    };
    // Relocates the variant, as the driver does.
    for (uint32_t index = 1; index < variant.get_section_count(); ++index) {
      code::Section section = variant.get_section(index);
      if (section.header.sh_addr == original_address) {
        variant_code.assign(section.bytes.begin(), section.bytes.end());
        section.header.sh_addr = variant_address;
      }
      if (options_.keeps_original && variant.get_section_name(section) == ".debug_line") section.header.sh_size = 0;
      write_at(variant.get_header().e_shoff + index * sizeof(Elf64_Shdr), section.header);
      for (uint32_t number = 0; section.header.sh_type == SHT_SYMTAB && number < variant.get_symbol_count(); ++number) {
        Elf64_Sym symbol = variant.get_symbol(number);
        if (symbol.st_value - original_address < kernel.code.size())
          symbol.st_value += variant_address - original_address;
        write_at(section.header.sh_offset + number * sizeof symbol, symbol);
      }
    }
  }

  void move_addresses(const Elf64_Shdr& header, std::string& contents) const {
    const auto move_member = [&](size_t member_offset) {
      convert_members(header, contents, member_offset, [&](uint64_t pc) {
        return moved_addresses_.contains(pc) ? moved_addresses_[pc] : moved_addresses_[pc] = find_variant_address(pc);
      });
    };
    switch (SectionType{header.sh_type}) {
      case SectionType::sms: return move_member(offsetof(format::Sm, error_pc));
      case SectionType::warps: return move_member(offsetof(format::Warp, error_pc));
      case SectionType::lanes: return move_member(offsetof(format::Lane, pc));
      case SectionType::parameters: return contents.resize(parameter_bytes_, '\x7f');
      case SectionType::grids:
        return convert_members(header, contents, offsetof(format::Grid, entry),
                               [&](uint64_t entry) { return entry == original_address ? variant_address : entry; });
      default: return;
    }
  }

  std::string plain_dump_, variant_cubin_;
  VariantOptions options_;
  code::Section cubin_section_;
  size_t parameter_bytes_ = 0;
  mutable std::map<uint64_t, uint64_t> moved_addresses_;
};

}  // namespace cuwarden::dump
