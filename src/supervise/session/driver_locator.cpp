#include "supervise/session/driver_locator.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "trace/session.h"

namespace cuwarden::supervise {
namespace {

constexpr const char* kDriverSoname = "libcuda.so.1";
constexpr const char* kLoaderCachePath = "/etc/ld.so.cache";

#ifdef __aarch64__
constexpr int kHostElfMachine = EM_AARCH64;
constexpr const char* kSystemLibraryPath = "/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib";
#else
constexpr int kHostElfMachine = EM_X86_64;
constexpr const char* kSystemLibraryPath = "/usr/lib/x86_64-linux-gnu:/usr/lib64:/usr/lib";
#endif

// The loader skips a library for another architecture, such as the 32-bit driver.
bool is_loadable_library(const fs::path& library) {
  const Fd file(open(library.c_str(), O_RDONLY | O_CLOEXEC));
  Elf64_Ehdr header{};
  return file && read(file.get(), &header, sizeof header) == sizeof header &&
         std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == kHostElfMachine;
}

std::optional<fs::path> search_library_path(std::string_view library_path) {
  for (const fs::path directory : split_path_list(library_path)) {
    for (const fs::path& name : {fs::path(trace::kDriverLink).filename(), fs::path(kDriverSoname)}) {
      if (is_loadable_library(directory / name)) return fs::canonical(directory / name);
    }
  }
  return {};
}

uint32_t read_cache_uint32(std::string_view bytes, size_t offset) {
  uint32_t value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, std::min(offset, bytes.size()));
  return value;
}

std::string_view read_cache_string(std::string_view bytes, size_t offset) {
  bytes.remove_prefix(std::min(offset, bytes.size()));
  return bytes.substr(0, bytes.find('\0'));
}

}  // namespace

std::vector<std::string> split_path_list(std::string_view list) {
  std::vector<std::string> parts;
  for (size_t begin = 0; !list.empty() && begin <= list.size(); begin += parts.back().size() + 1) {
    parts.emplace_back(list.substr(begin, list.find_first_of(":;", begin) - begin));
  }
  return parts;
}

std::vector<fs::path> find_cached_libraries(std::string_view cache, std::string_view soname) {
  // Before glibc 2.32, a table in an older format comes first. String offsets are relative to the magic.
  constexpr size_t kCountOffset = 20, kEntriesOffset = 48, kEntrySize = 24, kNameOffset = 4, kPathOffset = 8;
  cache.remove_prefix(std::min(cache.find("glibc-ld.so.cache1.1"), cache.size()));
  const size_t end = std::min(kEntriesOffset + read_cache_uint32(cache, kCountOffset) * kEntrySize, cache.size());
  std::vector<fs::path> files;
  for (size_t entry = kEntriesOffset; entry < end; entry += kEntrySize) {
    if (read_cache_string(cache, read_cache_uint32(cache, entry + kNameOffset)) != soname) continue;
    files.emplace_back(read_cache_string(cache, read_cache_uint32(cache, entry + kPathOffset)));
  }
  return files;
}

std::optional<fs::path> find_driver(std::string_view library_path) {
  if (auto driver = search_library_path(library_path)) return driver;
  if (access(kLoaderCachePath, R_OK) == 0) {
    const MappedFile cache(kLoaderCachePath);
    const std::string_view bytes(reinterpret_cast<const char*>(cache.get_bytes().data()), cache.get_bytes().size());
    for (const fs::path& library : find_cached_libraries(bytes, kDriverSoname)) {
      if (is_loadable_library(library)) return fs::canonical(library);
    }
  }
  return search_library_path(kSystemLibraryPath);
}

}  // namespace cuwarden::supervise
