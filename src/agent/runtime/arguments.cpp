#include "agent/runtime/arguments.h"

namespace cuwarden::agent {

Bytes Arguments::find_packed_arguments(void** extra, size_t max_size) {
  const std::byte* buffer = nullptr;
  const size_t* size = nullptr;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const std::byte*>(extra[1]);
    } else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) {
      size = static_cast<const size_t*>(extra[1]);
    } else {
      return {};
    }
  }
  if (buffer == nullptr || size == nullptr) return {};
  return {buffer, std::min(*size, max_size)};
}

}  // namespace cuwarden::agent
