#include "cli/decompressor.h"

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <new>

namespace cuwarden::cli {
namespace {

using namespace std::string_view_literals;
using Status = Decompressor::Status;

// zlib, liblzma and libbz2 name the members of their streams alike. `decode` makes one call into the library.
template <class Stream>
Status decode_step(Stream& stream, std::string_view& input, std::span<char>& output, auto decode, int ok_code,
                   int end_code, int no_progress_code) {
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(input.data()));
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<decltype(stream.next_out)>(output.data());
  stream.avail_out = output.size();
  const int code = decode();
  input.remove_prefix(input.size() - stream.avail_in);
  output = output.last(stream.avail_out);
  if (code == end_code) return Status::finished;
  return code == ok_code || code == no_progress_code ? Status::in_progress : Status::corrupted;
}

class GzipDecompressor : public Decompressor {
 public:
  GzipDecompressor() {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  Status decompress_chunk(std::string_view& input, std::span<char>& output) override {
    return decode_step(
        stream_, input, output, [&] { return inflate(&stream_, Z_NO_FLUSH); }, Z_OK, Z_STREAM_END, Z_BUF_ERROR);
  }
  std::string_view get_format_name() const override { return "gzip"; }

 private:
  z_stream stream_{};
};

class XzDecompressor : public Decompressor {
 public:
  XzDecompressor() {
    constexpr uint64_t kMemoryLimitBytes = uint64_t{1} << 30;  // xz -9 needs 65 MiB
    if (lzma_stream_decoder(&stream_, kMemoryLimitBytes, 0) != LZMA_OK) throw std::bad_alloc();
  }
  ~XzDecompressor() override { lzma_end(&stream_); }

  Status decompress_chunk(std::string_view& input, std::span<char>& output) override {
    return decode_step(
        stream_, input, output, [&] { return lzma_code(&stream_, LZMA_RUN); }, LZMA_OK, LZMA_STREAM_END,
        LZMA_BUF_ERROR);
  }
  std::string_view get_format_name() const override { return "xz"; }

 private:
  lzma_stream stream_{};
};

class Bzip2Decompressor : public Decompressor {
 public:
  Bzip2Decompressor() {
    if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }
  ~Bzip2Decompressor() override { BZ2_bzDecompressEnd(&stream_); }

  Status decompress_chunk(std::string_view& input, std::span<char>& output) override {
    return decode_step(stream_, input, output, [&] { return BZ2_bzDecompress(&stream_); }, BZ_OK, BZ_STREAM_END, BZ_OK);
  }
  std::string_view get_format_name() const override { return "bzip2"; }

 private:
  bz_stream stream_{};
};

class ZstdDecompressor : public Decompressor {
 public:
  ZstdDecompressor() {
    if (context_ == nullptr) throw std::bad_alloc();
  }
  ~ZstdDecompressor() override { ZSTD_freeDCtx(context_); }

  Status decompress_chunk(std::string_view& input, std::span<char>& output) override {
    ZSTD_inBuffer source{input.data(), input.size(), 0};
    ZSTD_outBuffer destination{output.data(), output.size(), 0};
    const size_t result = ZSTD_decompressStream(context_, &destination, &source);
    input.remove_prefix(source.pos);
    output = output.subspan(destination.pos);
    if (ZSTD_isError(result) != 0) return Status::corrupted;
    return result == 0 ? Status::finished : Status::in_progress;
  }
  std::string_view get_format_name() const override { return "zstd"; }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

}  // namespace

std::unique_ptr<Decompressor> create_decompressor(std::string_view head) {
  if (head.starts_with("\x1f\x8b")) return std::make_unique<GzipDecompressor>();
  if (head.starts_with("\3757zXZ\0"sv)) return std::make_unique<XzDecompressor>();
  if (head.starts_with("BZh") && head.find("1AY&SY") == 4) return std::make_unique<Bzip2Decompressor>();
  // pzstd begins with a skippable frame.
  if (head.starts_with("\x28\xb5\x2f\xfd") || head.starts_with("\x50\x2a\x4d\x18"))
    return std::make_unique<ZstdDecompressor>();
  return nullptr;
}

}  // namespace cuwarden::cli
