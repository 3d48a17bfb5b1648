#include "gpu/device/gpu.h"

#include <format>

#include "base/text.h"
#include "gpu/scanner.h"

namespace cuwarden::gpu {

std::string normalize_pci_address(std::string_view text) {
  Scanner scanner(text);
  const auto address = parse_pci_address(scanner);
  return address && scanner.read_token().empty() ? address->to_string() : "";
}

std::string format_uuid(const void* bytes) {
  std::string uuid = "GPU";
  const auto* next_byte = static_cast<const uint8_t*>(bytes);
  for (const int group_size : {4, 2, 2, 2, 6}) {
    uuid += '-';
    for (int i = 0; i < group_size; ++i) uuid += std::format("{:02x}", *next_byte++);
  }
  return uuid;
}

std::string format_gpu_label(const Gpu& gpu) {
  if (gpu.name.empty() && gpu.pci.empty()) return std::format("GPU {}", gpu.index);
  return std::format("GPU {} ({}, {})", gpu.index, escape_control_characters(gpu.name), gpu.pci);
}

std::string format_process_label(const GpuProcess& process) {
  std::vector<std::string> notes;
  if (process.name.empty()) notes.emplace_back("not visible from here");
  if (!process.user.empty()) notes.push_back(process.user);
  if (!process.service.empty()) notes.push_back(process.service);
  if (process.memory) notes.push_back(format_bytes(*process.memory));
  if (process.stopped) notes.emplace_back("stopped");
  if (process.orphaned) notes.emplace_back("orphaned");
  if (process.uninterruptible) notes.emplace_back("waiting in the kernel");
  return escape_control_characters(std::format("{}{}{} ({})", process.pid, process.name.empty() ? "" : " ",
                                               process.name, join_nonempty(notes, ", ")));
}

}  // namespace cuwarden::gpu
