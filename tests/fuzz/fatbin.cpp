// Applies every transform of the agent to a fatbin or a cubin.
#include "code/container/fatbin.h"

#include "code/container/cubin.h"
#include "code/transform/exit_barrier.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cuwarden;
  using namespace cuwarden::code;
  const Bytes image = std::as_bytes(std::span(data, size));
  Buffer copy(image.begin(), image.end());
  add_exit_barriers(copy, 90);
  // A cubin grows only if its header tables and sections are disjoint, so it stays well-formed.
  if (copy.size() != size && !Cubin::parse_image(copy)) __builtin_trap();

  Buffer rebuilt;
  const auto entries = parse_fatbin_entries(image);
  for (const ImageKind kind : {ImageKind::cubin, ImageKind::ptx}) {
    const FatbinEntry* entry = select_entry(entries, kind, 90);
    if (!entry) continue;
    Buffer content = decompress_entry(*entry).value_or(Buffer());
    add_exit_barriers(content, 90);
    append_entry(rebuilt, *entry, content);
    if (parse_fatbin_entries(rebuilt).empty()) __builtin_trap();
  }
  return 0;
}
