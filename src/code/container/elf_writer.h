#pragma once

#include <string>
#include <vector>

#include "code/container/elf.h"

namespace cuwarden::code {

// Builds an ELF file that has sections and no program headers.
class ElfWriter {
 public:
  explicit ElfWriter(const Elf64_Ehdr& prototype) : header_(prototype), file_(sizeof prototype, '\0') {}

  // Copies the type, flags, address and entry size from `prototype`. Returns the new section's index.
  uint32_t add_section(std::string_view name, const Section& prototype, Bytes bytes, uint32_t link = 0,
                       uint32_t info = 0);

  std::string build_file();

 private:
  uint64_t append_aligned(Bytes bytes);

  Elf64_Ehdr header_;
  std::string file_;
  std::string names_ = std::string("\0.shstrtab", sizeof "\0.shstrtab");
  std::vector<Elf64_Shdr> sections_ = {{}};
};

}  // namespace cuwarden::code
