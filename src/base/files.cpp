#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace cuwarden {
namespace {

std::vector<fs::path> read_sorted_entries(const fs::path& directory, std::error_code& error) {
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(*entry);
  }
  std::ranges::sort(entries);
  return entries;
}

}  // namespace

void throw_errno(const std::string& message) { throw std::system_error(errno, std::generic_category(), message); }

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

Fd open_file(const fs::path& path, int flags) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, 0600));
  if (!fd) throw_errno("cannot open " + path.string());
  return fd;
}

std::string read_file(const fs::path& path, size_t max_bytes) {
  const Fd fd = open_file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(fd.get(), chunk.data(), chunk.size()))) {
    if (count < 0) throw_errno("cannot read " + path.string());
    bytes.append(chunk.data(), count);
    if (bytes.size() > max_bytes) {
      throw std::system_error(EFBIG, std::generic_category(),
                              path.string() + " exceeds the limit of " + std::to_string(max_bytes) + " bytes");
    }
  }
  return bytes;
}

void write_all(int fd, std::string_view bytes, const fs::path& path_for_errors) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) throw_errno("cannot write " + path_for_errors.string());
    bytes.remove_prefix(count);
  }
}

void replace_file(const fs::path& path, std::string_view bytes, bool durable) {
  std::string temporary_path = path.string() + ".XXXXXX";
  const Fd fd(mkostemp(temporary_path.data(), O_CLOEXEC));
  if (!fd) throw_errno("cannot write " + path.string());
  try {
    write_all(fd.get(), bytes, path);
    if (durable && fsync(fd.get()) != 0) throw_errno("cannot write " + path.string());
    if (rename(temporary_path.c_str(), path.c_str()) != 0) throw_errno("cannot write " + path.string());
  } catch (...) {
    unlink(temporary_path.c_str());
    throw;
  }
  if (durable) fsync(open_file(fs::absolute(path).parent_path(), O_RDONLY).get());
}

void make_private_directories(const fs::path& path) {
  fs::path prefix;
  for (const fs::path& component : path) {
    prefix /= component;
    if (access(prefix.c_str(), F_OK) != 0 && mkdir(prefix.c_str(), 0700) != 0 && errno != EEXIST) {
      throw_errno("cannot create " + prefix.string());
    }
  }
}

std::vector<fs::path> list_directory(const fs::path& directory) {
  std::error_code ignored;
  return read_sorted_entries(directory, ignored);
}

std::vector<fs::path> list_directory_or_throw(const fs::path& directory) {
  if (!fs::exists(directory)) return {};
  std::error_code error;
  std::vector<fs::path> entries = read_sorted_entries(directory, error);
  if (error) throw std::system_error(error, "cannot list " + directory.string());
  return entries;
}

MappedFile::MappedFile(const fs::path& path) {
  const Fd fd = open_file(path, O_RDONLY | O_NONBLOCK);
  const size_t size = fs::file_size(path);
  if (size == 0) return;
  const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (data == MAP_FAILED) throw_errno("cannot map " + path.string());
  bytes_ = {static_cast<const std::byte*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

}  // namespace cuwarden
