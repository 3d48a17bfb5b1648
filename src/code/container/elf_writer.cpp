#include "code/container/elf_writer.h"

namespace cuwarden::code {
namespace {

constexpr size_t kSectionAlignment = 8;
constexpr size_t kMaxSectionNameBytes = 128;  // no lookup uses a long name, and a kernel's can be kilobytes

}  // namespace

uint64_t ElfWriter::append_aligned(Bytes bytes) {
  const size_t offset = (file_.size() + kSectionAlignment - 1) / kSectionAlignment * kSectionAlignment;
  file_.resize(offset);
  file_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return offset;
}

uint32_t ElfWriter::add_section(std::string_view name, const Section& prototype, Bytes bytes, uint32_t link,
                                uint32_t info) {
  const Elf64_Shdr& source_header = prototype.header;
  sections_.push_back({static_cast<uint32_t>(names_.size()), source_header.sh_type, source_header.sh_flags,
                       source_header.sh_addr, append_aligned(bytes), bytes.size(), link, info, kSectionAlignment,
                       source_header.sh_entsize});
  names_.append(name.substr(0, kMaxSectionNameBytes)).push_back('\0');
  return sections_.size() - 1;
}

std::string ElfWriter::build_file() {
  sections_.push_back({.sh_name = 1,
                       .sh_type = SHT_STRTAB,
                       .sh_offset = append_aligned(std::as_bytes(std::span(names_))),
                       .sh_size = names_.size()});
  const size_t count = sections_.size();
  const bool uses_extended_count = count >= SHN_LORESERVE;
  if (uses_extended_count) sections_[0] = {.sh_size = count, .sh_link = static_cast<uint32_t>(count - 1)};
  header_.e_shnum = uses_extended_count ? 0 : count;
  header_.e_shstrndx = uses_extended_count ? SHN_XINDEX : count - 1;
  header_.e_shentsize = sizeof(Elf64_Shdr);
  header_.e_shoff = append_aligned(std::as_bytes(std::span(sections_)));
  header_.e_phoff = header_.e_phnum = 0;
  std::memcpy(file_.data(), &header_, sizeof header_);
  return std::move(file_);
}

}  // namespace cuwarden::code
