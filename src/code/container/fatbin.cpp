#include "code/container/fatbin.h"

#include <lz4.h>
#include <zstd.h>

#include <tuple>

namespace cuwarden::code {
namespace {

constexpr uint32_t kWrapperMagic = 0x466243b1;
constexpr uint32_t kFatbinMagic = 0xba55ed50;
constexpr uint32_t kElfMagic = 0x464c457f;

struct FatbinWrapper {
  uint32_t magic;
  uint32_t version;
  const void* fatbin;
};

struct FatbinHeader {
  uint32_t magic = kFatbinMagic;
  uint16_t version = 1;
  uint16_t header_size = sizeof(FatbinHeader);
  uint64_t size = 0;  // of the entries
};

// Names and options may follow, up to header_size.
struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t compressed_size;
  uint32_t options_offset;
  uint32_t code_version;
  uint32_t sm;
  uint32_t name_offset;
  uint32_t name_size;
  uint64_t flags;
  uint64_t obfuscation;
  uint64_t decompressed_size;
};
static_assert(sizeof(FatbinHeader) == 16 && sizeof(EntryHeader) == 64);

constexpr uint16_t kPtxEntry = 1;
constexpr uint16_t kCubinEntry = 2;
constexpr uint64_t kLz4Flag = 0x2000;
constexpr uint64_t kZstdFlag = 0x8000;
constexpr uint64_t kCompressionMask = 0x1f000;
constexpr uint64_t kExactSmFlag = 0x100000;
constexpr uint64_t kFamilyFlag = 0x200000;
constexpr size_t kPayloadAlignment = 8;

template <class T>
T read_unchecked(const std::byte* start, uint64_t offset = 0) {
  return read_value<T>({start + offset, sizeof(T)});
}

size_t compute_elf_size(const std::byte* start) {
  return compute_file_size(read_unchecked<Elf64_Ehdr>(start),
                           [&](uint64_t offset) { return read_unchecked<Elf64_Shdr>(start, offset); });
}

bool is_compatible(const FatbinEntry& entry, int sm) {
  if (entry.portability == Portability::exact) return entry.sm == sm;
  const bool runs_on_later_sms = entry.kind == ImageKind::ptx && entry.portability == Portability::generic;
  return entry.sm <= sm && (runs_on_later_sms || entry.sm / 10 == sm / 10);
}

void append_raw_entry(Buffer& fatbin, const EntryHeader& header, Bytes full_header, Bytes payload) {
  const size_t offset = std::max(fatbin.size(), sizeof(FatbinHeader));
  fatbin.resize(offset + full_header.size() + header.padded_size);
  std::ranges::copy(payload, std::ranges::copy(full_header, &fatbin[offset]).out);
  std::ranges::copy(get_object_bytes(header), &fatbin[offset]);
  std::ranges::copy(get_object_bytes(FatbinHeader{.size = fatbin.size() - sizeof(FatbinHeader)}), fatbin.data());
}

}  // namespace

ImageKind get_image_kind(Bytes image) {
  switch (read_value<uint32_t>(image)) {
    case kFatbinMagic: return ImageKind::fatbin;
    case kElfMagic: return ImageKind::cubin;
    default: return get_text(image).contains(".version") ? ImageKind::ptx : ImageKind::unknown;
  }
}

Bytes get_image_bytes(const void* pointer) {
  if (!pointer) return {};
  const auto* start = static_cast<const std::byte*>(pointer);
  const auto* text = static_cast<const char*>(pointer);
  switch (strnlen(text, sizeof(uint32_t)) == sizeof(uint32_t) ? read_unchecked<uint32_t>(start) : 0) {
    case kWrapperMagic: return get_image_bytes(read_unchecked<FatbinWrapper>(start).fatbin);
    case kFatbinMagic:
      return {start, read_unchecked<FatbinHeader>(start).header_size + read_unchecked<FatbinHeader>(start).size};
    case kElfMagic: return {start, compute_elf_size(start)};
    default: return {start, std::strlen(text) + 1};
  }
}

std::vector<FatbinEntry> parse_fatbin_entries(Bytes fatbin) {
  const auto outer = read_value<FatbinHeader>(get_subrange(fatbin, 0, sizeof(FatbinHeader)));
  if (outer.magic != kFatbinMagic || outer.version != 1) return {};
  std::vector<FatbinEntry> entries;
  for (Bytes rest = get_subrange(fatbin, outer.header_size, outer.size); !rest.empty();) {
    const auto header = read_value<EntryHeader>(rest);
    FatbinEntry entry{.sm = static_cast<uint16_t>(header.sm),
                      .header = get_subrange(rest, 0, header.header_size),
                      .payload = get_subrange(rest, header.header_size, header.padded_size)};
    if (entry.header.size() < sizeof(EntryHeader) || entry.payload.size() != header.padded_size) return {};
    if (header.kind == kPtxEntry) entry.kind = ImageKind::ptx;
    if (header.kind == kCubinEntry) entry.kind = ImageKind::cubin;
    if (header.flags & kFamilyFlag) entry.portability = Portability::family;
    if (header.flags & kExactSmFlag) entry.portability = Portability::exact;
    entries.push_back(entry);
    rest = rest.subspan(entry.header.size() + entry.payload.size());
  }
  return entries;
}

const FatbinEntry* select_entry(std::span<const FatbinEntry> entries, ImageKind kind, int sm) {
  const auto get_rank = [](const FatbinEntry& entry) { return std::tuple(entry.sm, entry.portability); };
  const FatbinEntry* best = nullptr;
  bool tied = false;
  for (const FatbinEntry& entry : entries) {
    if (entry.kind != kind || !is_compatible(entry, sm) || (best && get_rank(entry) < get_rank(*best))) continue;
    tied = best && get_rank(entry) == get_rank(*best);
    best = &entry;
  }
  return tied ? nullptr : best;
}

std::expected<Buffer, DecompressionError> decompress_entry(const FatbinEntry& entry) {
  const auto header = read_value<EntryHeader>(entry.header);
  const uint64_t compression = header.flags & kCompressionMask;
  if (header.obfuscation || (compression != 0 && compression != kZstdFlag && compression != kLz4Flag))
    return std::unexpected(DecompressionError::unknown_encoding);
  if (!compression) return Buffer(entry.payload.begin(), entry.payload.end());

  const Bytes compressed = get_subrange(entry.payload, 0, header.compressed_size);
  if (compressed.empty()) return std::unexpected(DecompressionError::corrupted);
  if (std::max<uint64_t>(header.decompressed_size, compressed.size()) > kMaxDecompressedBytes)
    return std::unexpected(DecompressionError::too_large);
  Buffer content(header.decompressed_size);
  size_t size = 0;
  if (compression == kZstdFlag)
    size = ZSTD_decompress(content.data(), content.size(), compressed.data(), compressed.size());
  if (compression == kLz4Flag) {
    size = LZ4_decompress_safe(reinterpret_cast<const char*>(compressed.data()),
                               reinterpret_cast<char*>(content.data()), compressed.size(), content.size());
  }
  if (size != content.size()) return std::unexpected(DecompressionError::corrupted);
  return content;
}

void append_entry(Buffer& fatbin, const FatbinEntry& entry) {
  append_raw_entry(fatbin, read_value<EntryHeader>(entry.header), entry.header, entry.payload);
}

void append_entry(Buffer& fatbin, const FatbinEntry& prototype, Bytes content) {
  auto header = read_value<EntryHeader>(prototype.header);
  header.flags &= ~kCompressionMask;
  header.compressed_size = header.decompressed_size = 0;
  header.padded_size = (content.size() + kPayloadAlignment - 1) / kPayloadAlignment * kPayloadAlignment;
  append_raw_entry(fatbin, header, prototype.header, content);
}

}  // namespace cuwarden::code
