// Parses the input as a kernel log, in one pass and in chunks, and requires identical results.
#include "gpu/xid/kernel_log.h"

#include <algorithm>
#include <cstdlib>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace cuwarden::gpu;
  // The blank lines put the input across the offset at which the reader first advances its buffer.
  const std::string text = std::string(1500, '\n') + std::string(data, size) + std::string(size % 700, '\n');
  const size_t chunk_size = size % 97 + 1;
  KernelLogReader reader;
  for (size_t offset = 0; offset < text.size(); offset += chunk_size)
    reader.feed_bytes(std::string_view(text).substr(offset, chunk_size));
  const KernelLog single_pass = parse_kernel_log(text);
  const KernelLog chunked = reader.get_log();
  const auto is_same_event = [](const XidEvent& a, const XidEvent& b) {
    return a.code == b.code && a.pci == b.pci && a.count == b.count && a.time_text == b.time_text &&
           a.message == b.message;
  };
  if (single_pass.action != chunked.action || !std::ranges::equal(single_pass.events, chunked.events, is_same_event))
    std::abort();
  return 0;
}
