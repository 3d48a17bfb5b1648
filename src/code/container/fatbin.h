// A fatbin holds the same code for several GPUs, as cubins and as PTX. NVIDIA documents only its wrapper
// (fatbinary_section.h); the rest follows the output of nvcc.
#pragma once

#include <expected>
#include <vector>

#include "code/container/elf.h"

namespace cuwarden::code {

using Buffer = std::vector<std::byte>;

enum class ImageKind : uint8_t { unknown, fatbin, cubin, ptx };

ImageKind get_image_kind(Bytes image);

// Programs pass images to the driver without a size. This dereferences a fatbin wrapper and trusts the sizes in the
// headers, as the driver does. The size of PTX includes its NUL.
Bytes get_image_bytes(const void* pointer);

// Which later GPUs the code runs on: sm_100, sm_100f and sm_100a.
enum class Portability : uint8_t { generic, family, exact };

struct FatbinEntry {
  ImageKind kind = ImageKind::unknown;
  int sm = 0;
  Portability portability = Portability::generic;
  Bytes header;
  Bytes payload;  // may be compressed
};

// Accepts arbitrary bytes. Returns no entries for a corrupted fatbin.
std::vector<FatbinEntry> parse_fatbin_entries(Bytes fatbin);

// Returns the entry of `kind` that the driver would use on architecture `sm`. Null if none matches, or on a tie.
const FatbinEntry* select_entry(std::span<const FatbinEntry> entries, ImageKind kind, int sm);

inline constexpr size_t kMaxDecompressedBytes = size_t{1} << 30;

enum class DecompressionError : uint8_t {
  unknown_encoding,  // obfuscated, or compressed with neither LZ4 nor Zstandard
  too_large,         // over kMaxDecompressedBytes
  corrupted,
};

std::expected<Buffer, DecompressionError> decompress_entry(const FatbinEntry& entry);

// Both append to `fatbin`, which may be empty: `entry` unchanged, or uncompressed `content` with `prototype`'s header.
void append_entry(Buffer& fatbin, const FatbinEntry& entry);
void append_entry(Buffer& fatbin, const FatbinEntry& prototype, Bytes content);

// Returns the text before the first NUL.
inline std::string_view get_text(Bytes bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.substr(0, text.find('\0'));
}

}  // namespace cuwarden::code
