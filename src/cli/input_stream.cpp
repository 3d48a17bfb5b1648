#include "cli/input_stream.h"

#include <unistd.h>

#include <format>
#include <stdexcept>
#include <utility>

#include "base/files.h"

namespace cuwarden::cli {

InputStream::InputStream(int fd, std::string name) : fd_(fd), name_(std::move(name)) {
  fill_input();
  decompressor_ = create_decompressor(input_);
  if (decompressor_) format_name_ = decompressor_->get_format_name();
}

void InputStream::fill_input() {
  size_t size = input_.size();
  input_.resize(kChunkBytes);
  while (!is_at_end_ && size < kChunkBytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd_, input_.data() + size, kChunkBytes - size));
    if (count < 0) throw_errno("cannot read " + name_);
    is_at_end_ = count == 0;
    size += count;
  }
  input_.resize(size);
}

void InputStream::throw_corruption_error() const {
  throw std::runtime_error(std::format(
      "{0} is a corrupted or truncated {1} file; pipe the readable part through {1} -dc", name_, format_name_));
}

std::string InputStream::read_chunk() {
  if (!is_compressed()) {
    fill_input();
    return std::exchange(input_, {});
  }
  std::string chunk(kChunkBytes, '\0');
  std::span<char> output(chunk);
  while (!output.empty()) {
    fill_input();
    if (!decompressor_) {
      input_.erase(0, input_.find_first_not_of('\0'));  // padding after a member
      fill_input();
      if (input_.empty()) break;
      if (input_.front() == '\0') continue;
      decompressor_ = create_decompressor(input_);
      if (!decompressor_) throw_corruption_error();
    }
    std::string_view input = input_;
    const size_t output_size = output.size();
    const Decompressor::Status status = decompressor_->decompress_chunk(input, output);
    const bool has_progressed = input.size() != input_.size() || output.size() != output_size;
    input_.erase(0, input_.size() - input.size());
    if (status == Decompressor::Status::finished) {
      decompressor_.reset();
    } else if (status == Decompressor::Status::corrupted || !has_progressed) {
      throw_corruption_error();
    }
  }
  chunk.resize(kChunkBytes - output.size());
  return chunk;
}

}  // namespace cuwarden::cli
