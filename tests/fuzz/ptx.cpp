// Slices every kernel of any text.
#include <tuple>

#include "code/transform/grid_slicing.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace cuwarden::code::ptx;
  const auto module = parse_declarations({data, size});
  for (const Declaration& item : module) {
    if (item.kind == Declaration::Kind::kernel) std::ignore = slice_kernel(module, item.name);
  }
  return 0;
}
