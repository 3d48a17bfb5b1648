// Parser for a cubin: an ELF file of machine code for one GPU architecture. Accepts arbitrary bytes and never throws.
#pragma once

#include <unordered_map>
#include <vector>

#include "code/container/elf.h"
#include "core/parameter.h"

namespace cuwarden::code {

struct Function {
  std::string_view name;  // mangled
  uint32_t symbol = 0;    // its index in the symbol table
  uint32_t section = 0;   // its .text section, which a kernel shares with its private subroutines
  uint64_t address = 0;   // the GPU address, for a loaded function in a dump; otherwise the offset in its section
  Bytes code;
  bool is_kernel = false;
};

inline constexpr uint32_t kInfoSectionType = SHT_LOPROC;
// Holds what the driver needs to generate a function's code for another GPU of the family.
inline constexpr uint32_t kCapsuleSectionType = SHT_LOPROC + 0x16;

// nvdisasm prints these with the prefix EIATTR_.
namespace attribute {
inline constexpr uint8_t kParameterBank = 0x0a;  // its symbol, the offset of the parameters, their size
inline constexpr uint8_t kExternalSymbols = 0x0f;
inline constexpr uint8_t kFrameSize = 0x11;
inline constexpr uint8_t kStackSize = 0x12;
inline constexpr uint8_t kParameter = 0x17;
inline constexpr uint8_t kParameterBytes = 0x19;
inline constexpr uint8_t kExitOffsets = 0x1c;
inline constexpr uint8_t kRegisterCount = 0x2f;
inline constexpr uint8_t kIndirectBranchTargets = 0x34;
inline constexpr uint8_t kUsedLoadBytes = 0x44;   // pairs of an instruction's offset and a mask
inline constexpr uint8_t kLargeParameter = 0x45;  // in a kernel with over 4 KiB of parameters
inline constexpr uint8_t kBarrierCount = 0x4c;
}  // namespace attribute

// All but `sized` store the value in the record's last two bytes.
enum class AttributeFormat : uint8_t { flag = 1, byte = 2, half = 3, sized = 4 };

// One record of a .nv.info section.
struct Attribute {
  uint8_t id = 0;
  Bytes value;
  AttributeFormat format = AttributeFormat::sized;
};
std::vector<Attribute> parse_attributes(Bytes info_section);

std::vector<Parameter> parse_parameters(Bytes info_section);

// Does not own the bytes, which must outlive it.
class Cubin : public Elf {
 public:
  static std::optional<Cubin> parse_image(Bytes bytes);

  int get_sm() const;  // 90 for sm_90 and sm_90a

  // The offset in constant bank 0 of a kernel's first parameter, unless it has over 4 KiB of them.
  static uint32_t get_parameters_offset(int sm) { return sm < 90 ? 0x160 : sm < 100 ? 0x210 : 0x380; }

  uint32_t get_symbol_count() const { return symbols_.size() / sizeof(Elf64_Sym); }
  Elf64_Sym get_symbol(uint32_t index) const {
    return read_value<Elf64_Sym>(symbols_, uint64_t{index} * sizeof(Elf64_Sym));
  }
  std::string_view get_symbol_name(const Elf64_Sym& symbol) const { return get_string_at(strings_, symbol.st_name); }

  std::vector<Function> list_functions() const;  // those with code, in symbol table order

  std::unordered_map<uint32_t, Section> get_info_sections() const;  // each function's .nv.info, by code section
  std::vector<Parameter> list_parameters(const Function& kernel) const;

 private:
  explicit Cubin(const Elf& elf) : Elf(elf) {}

  Bytes symbols_;
  Bytes strings_;
};

}  // namespace cuwarden::code
