// One streaming interface over zlib, liblzma, libzstd and libbz2.
#pragma once

#include <memory>
#include <span>
#include <string_view>

namespace cuwarden::cli {

// Decodes one member. A file may hold several in a row, as nvidia-bug-report.log.gz does.
class Decompressor {
 public:
  enum class Status { in_progress, finished, corrupted };

  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  virtual ~Decompressor() = default;

  // Removes what it consumed from the front of `input`, and what it filled from the front of `output`.
  virtual Status decompress_chunk(std::string_view& input, std::span<char>& output) = 0;

  virtual std::string_view get_format_name() const = 0;  // also the name of the format's command-line tool
};

// Null unless `head` begins with the magic number of a supported format.
std::unique_ptr<Decompressor> create_decompressor(std::string_view head);

}  // namespace cuwarden::cli
