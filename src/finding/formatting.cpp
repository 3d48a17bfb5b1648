#include "finding/formatting.h"

#include <format>

#include "base/text.h"

namespace cuwarden::finding {

std::string format_hex(uint64_t value) { return std::format("{:#x}", value); }

std::string format_word(uint32_t value) { return std::format("{:#010x}", value); }

std::string format_coordinates(const Dim3& index) { return std::format("({},{},{})", index[0], index[1], index[2]); }

std::string format_dimensions(const Dim3& size) {
  if (size[2] != 1) return std::format("{}x{}x{}", size[0], size[1], size[2]);
  return size[1] != 1 ? std::format("{}x{}", size[0], size[1]) : std::to_string(size[0]);
}

std::string get_base_name(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

std::string capitalize_text(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

std::string format_frame_location(const Frame& frame) {
  if (frame.line > 0) return std::format("{}:{}", get_base_name(frame.file), frame.line);
  return frame.module.empty() ? "" : std::format("{}+{:#x}", get_base_name(frame.module), frame.offset);
}

std::string format_frame_label(const Frame& frame) {
  constexpr size_t kMaxNameSize = 60;
  std::string function = frame.function.ends_with("}::operator()") ? "<lambda>" : frame.function;
  if (const size_t arguments_index = function.find('<', 1);
      function.size() > kMaxNameSize && arguments_index != std::string::npos) {
    function.replace(arguments_index, std::string::npos, "<...>");
  }
  if (!function.empty() && !function.starts_with('<')) function += "()";  // Python's top level is "<module>"
  return join_nonempty({function, format_frame_location(frame)}, " ");
}

std::string format_gpu_label(const Gpu& gpu) {
  constexpr std::string_view kVendorPrefix = "NVIDIA ";
  const std::string model = gpu.name.substr(gpu.name.starts_with(kVendorPrefix) ? kVendorPrefix.size() : 0);
  const std::string identity = join_nonempty({model, gpu.pci}, ", ");
  if (gpu.index) return std::format("GPU {} ({})", *gpu.index, identity);
  return model.empty() ? join_nonempty({"GPU", gpu.pci}, " ") : std::format("a GPU ({})", identity);
}

std::string format_buffer_size(const Buffer& buffer) {
  return format_bytes_distinct_from(buffer.size, buffer.offset.value_or(0));
}

std::string format_slab_label(Framework owner) { return std::format("{} slab", to_string(owner)); }

std::string format_buffer_label(const Buffer& buffer) {
  using enum trace::MemoryKind;
  const trace::MemoryKind memory = buffer.memory.value_or(device);
  const std::string noun = buffer.slab_owner  ? format_slab_label(*buffer.slab_owner)
                           : memory == tensor ? "tensor"
                                              : "buffer";
  const bool is_ordinary_memory = memory == tensor || memory == device || memory == pool || memory == mapped;
  const std::string memory_name(is_ordinary_memory ? "" : get_enum_name(kMemoryKindNames, memory));
  return join_nonempty({buffer.freed ? "freed" : "", memory_name, noun, "of", format_buffer_size(buffer)}, " ");
}

std::string format_access_type(const MemoryAccess& access) {
  return std::string(access.type ? get_enum_name(kAccessTypeNames, *access.type) : "access");
}

std::string format_summary_with_line(const Finding& finding) {
  return join_nonempty({finding.summary, finding.location ? format_frame_location(*finding.location) : ""}, ", at ");
}

std::string format_process_label(int pid, std::optional<int> rank) {
  return rank ? std::format("rank {} (pid {})", *rank, pid) : std::format("process {}", pid);
}

}  // namespace cuwarden::finding
