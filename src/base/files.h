// File I/O. Failures throw std::system_error, whose message names the path and the cause.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cuwarden {

namespace fs = std::filesystem;

[[noreturn]] void throw_errno(const std::string& message);

class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

// Adds O_CLOEXEC to `flags`. A new file has mode 0600.
Fd open_file(const fs::path& path, int flags);

// Also reads pipes and /proc files. Throws if the file exceeds `max_bytes`.
std::string read_file(const fs::path& path, size_t max_bytes = size_t{64} << 20);

void write_all(int fd, std::string_view bytes, const fs::path& path_for_errors);

// Replaces `path` atomically. If `durable` is set, the replacement is also atomic across a power failure.
void replace_file(const fs::path& path, std::string_view bytes, bool durable = false);

// Like `mkdir -p`. New directories have mode 0700.
void make_private_directories(const fs::path& path);

// Both return sorted paths, and none for a missing directory. The first ignores all errors, as is required in /proc.
std::vector<fs::path> list_directory(const fs::path& directory);
std::vector<fs::path> list_directory_or_throw(const fs::path& directory);

class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~MappedFile();

  std::span<const std::byte> get_bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace cuwarden
