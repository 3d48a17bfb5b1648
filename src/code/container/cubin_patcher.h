// Edits a whole cubin in place. Unlike CubinEditor it copies no section, and keeps every section, symbol and program
// header at its index.
#pragma once

#include "code/container/cubin_editor.h"

namespace cuwarden::code {

class CubinPatcher {
 public:
  // `cubin` must be parsed from `image`. Both must outlive the patcher.
  CubinPatcher(Buffer& image, const Cubin& cubin) : image_(image), cubin_(cubin) {}

  // Writes `bytes` at `offset` of the section. Bytes past its end are kept for grow_sections(), and require
  // can_grow_sections().
  void write_bytes(const Section& section, size_t offset, Bytes bytes);
  // Replaces the value of the first attribute `id` of `info_section`. `value` must not be longer than the old one.
  void replace_attribute(const Section& info_section, uint8_t id, Bytes value);

  // False if sections overlap or have addresses, or if a capsule describes the code.
  bool can_grow_sections();
  // Inserts the bytes that were written past the ends of sections, and updates the header tables and the sizes of
  // kernel symbols. Invalidates `cubin`.
  void grow_sections();

 private:
  // Returns the multiple by which sections can move and stay aligned, or 0 if they cannot move.
  uint64_t compute_shift_unit() const;
  size_t get_file_offset(Bytes part) const { return part.data() - image_.data(); }

  Buffer& image_;
  const Cubin& cubin_;
  std::optional<uint64_t> shift_unit_;
  std::map<uint32_t, Buffer> appended_bytes_;  // by section
};

}  // namespace cuwarden::code
