// String formatters that diagnosis and the renderers share.
#pragma once

#include "finding/finding.h"

namespace cuwarden::finding {

std::string format_hex(uint64_t value);             // "0x10"
std::string format_word(uint32_t value);            // "0x00000010"
std::string format_coordinates(const Dim3& index);  // "(9,0,0)"
std::string format_dimensions(const Dim3& size);    // "8", "16x16"
std::string get_base_name(std::string_view path);
std::string capitalize_text(std::string text);

std::string format_frame_location(const Frame& frame);  // "blur.cu:88", else "libcublas.so+0x4a10"
std::string format_frame_label(const Frame& frame);     // "step() blur.cu:88"
std::string format_gpu_label(const Gpu& gpu);           // "GPU 1 (H100, 0000:3b:00)"
std::string format_buffer_size(const Buffer& buffer);   // with enough digits to distinguish it from `buffer.offset`
std::string format_buffer_label(const Buffer& buffer);  // "buffer of 256 KiB", "PyTorch slab of 2 MiB"
std::string format_slab_label(Framework owner);         // "PyTorch slab"
std::string format_access_type(const MemoryAccess& access);          // "write"; "access" if the type is unknown
std::string format_summary_with_line(const Finding& finding);        // "trap in kernel blur, at blur.cu:88"
std::string format_process_label(int pid, std::optional<int> rank);  // "rank 3 (pid 4410)"

}  // namespace cuwarden::finding
