// Reads a file or pipe in chunks, and decompresses it if it has the magic number of gzip, xz, zstd or bzip2.
#pragma once

#include <string>

#include "cli/decompressor.h"

namespace cuwarden::cli {

class InputStream {
 public:
  static constexpr size_t kChunkBytes = size_t{256} << 10;

  // Does not own `fd`. `name` is for error messages.
  InputStream(int fd, std::string name);

  bool is_compressed() const { return !format_name_.empty(); }

  // Every chunk but the last has kChunkBytes, and an empty one marks the end. Throws std::runtime_error if the read
  // fails, or if the compressed data is corrupted or truncated.
  std::string read_chunk();

 private:
  void fill_input();
  [[noreturn]] void throw_corruption_error() const;

  int fd_;
  std::string name_;
  std::string input_;  // read from `fd_`, and not yet consumed
  bool is_at_end_ = false;
  std::string_view format_name_;
  std::unique_ptr<Decompressor> decompressor_;  // null between members
};

}  // namespace cuwarden::cli
