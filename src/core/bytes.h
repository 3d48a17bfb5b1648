// Read-only views of raw bytes.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>

namespace cuwarden {

using Bytes = std::span<const std::byte>;

// Returns the object representation of `value`. Rejects strings, for which that would be a pointer.
template <class T>
  requires(std::is_trivially_copyable_v<T> && !std::is_convertible_v<T, std::string_view>)
Bytes get_object_bytes(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline Bytes get_string_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace cuwarden
