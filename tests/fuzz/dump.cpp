#include <stdexcept>

#include "code/container/dump_filter.h"
#include "diagnose/site/fault_site.h"
#include "diagnose/site/thread_groups.h"
#include "dump/dump.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace cuwarden;
  Bytes unread(data, size);
  const auto read_some = [&](std::span<std::byte> destination) {
    const size_t count = std::min(destination.size(), unread.size());
    std::copy_n(unread.begin(), count, destination.begin());
    unread = unread.subspan(count);
    return count;
  };
  code::filter_dump(read_some, [](auto...) { return true; },
                    {size / 64, size, [](auto name) { return name.size() % 2; }});
  try {
    const dump::State state = dump::read_dump({data, size});
    diagnose::find_fault_site(state, {{0x7f0000000000, 4096}});
    diagnose::group_threads(state);
    const std::string trimmed = dump::trim_dump({data, size});
    dump::read_dump(std::as_bytes(std::span(trimmed)));
  } catch (const std::runtime_error&) {
    return 0;  // rejecting the input is valid
  }
  return 0;
}
