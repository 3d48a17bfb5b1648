#pragma once

#include <cstring>

#include "agent/runtime/kernels.h"

namespace cuwarden::agent {

// A launch's arguments, from either way of passing them.
class Arguments {
 public:
  using Buffer = std::array<std::byte, trace::kMaxArgumentBytes>;

  Arguments() = default;
  Arguments(const Kernel& kernel, void** pointers, void** extra)
      : parameters_(kernel.parameters), pointers_(pointers), size_(kernel.argument_bytes) {
    if (pointers == nullptr) {
      const Bytes packed = find_packed_arguments(extra, trace::kMaxArgumentBytes);
      packed_ = packed.data();
      size_ = packed.size();
    }
  }

  size_t size() const { return size_; }

  // Writes the arguments as the kernel receives them. Returns the number of bytes: size(), unless one is missing.
  size_t copy_bytes(std::byte* destination) const {
    if (pointers_ == nullptr) return std::copy_n(packed_, size_, destination) - destination;
    size_t end = 0;
    for (void** value = pointers_; const auto [offset, size] : parameters_) {
      if (*value == nullptr || offset < end || offset >= size_) break;
      if (offset > end) std::memset(destination + end, 0, offset - end);
      end = std::min<size_t>(offset + size, size_);
      copy_value(destination + offset, *value++, end - offset);
    }
    return end;
  }

  Bytes pack_bytes(Buffer& buffer) const { return {buffer.data(), copy_bytes(buffer.data())}; }

  // At most the first `max_size` bytes.
  static Bytes find_packed_arguments(void** extra, size_t max_size);

 private:
  // The usual sizes need no call.
  static void copy_value(std::byte* destination, const void* value, size_t size) {
    if (size == sizeof(uint64_t)) [[likely]] {
      std::memcpy(destination, value, sizeof(uint64_t));
    } else if (size == sizeof(uint32_t)) {
      std::memcpy(destination, value, sizeof(uint32_t));
    } else {
      std::memcpy(destination, value, size);
    }
  }

  std::span<const Parameter> parameters_;
  void** pointers_ = nullptr;
  const std::byte* packed_ = nullptr;
  size_t size_ = 0;
};

}  // namespace cuwarden::agent
