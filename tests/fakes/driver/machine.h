// The fake machine's GPUs, shared by the fake driver and the fake NVML. FAKE_GPUS sets their count (default 1).
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace cuwarden::fake {

inline long get_setting(const char* variable, long default_value) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::strtol(value, nullptr, 0) : default_value;
}

inline int get_gpu_count() { return static_cast<int>(get_setting("FAKE_GPUS", 1)); }

struct Gpu {
  int index = 0;  // as in nvidia-smi

  static const char* get_name() { return "NVIDIA H100 80GB HBM3"; }
  static uint64_t get_total_memory() { return static_cast<uint64_t>(get_setting("FAKE_MEMORY_MIB", 256)) << 20; }
  int get_pci_bus() const { return 0x3b + index; }
  std::string get_pci_id() const { return format_number("0000:%02x:00.0", get_pci_bus()); }
  std::string get_uuid() const { return format_number("GPU-%02xfafafa-fafa-fafa-fafa-fafafafafafa", index); }
  std::array<uint8_t, 16> get_uuid_bytes() const {
    std::array<uint8_t, 16> bytes{};
    bytes.fill(0xfa);
    bytes[0] = static_cast<uint8_t>(index);
    return bytes;
  }

 private:
  static std::string format_number(const char* format, int number) {
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), format, number);
    return text.data();
  }
};

}  // namespace cuwarden::fake
