// Errors in stored or received data.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace cuwarden {

// The data does not match its format. what() is "KEY: PROBLEM", or only the problem if no key applies.
class FormatError : public std::runtime_error {
 public:
  explicit FormatError(const std::string& problem) : std::runtime_error(problem) {}
  FormatError(std::string_view key, std::string_view problem);

  // Rethrows this error with the key of the enclosing object or the index in the enclosing array as a prefix of its
  // key, as in "gpus.0.uuid".
  [[noreturn]] void rethrow_with_key_prefix(std::string_view parent_key) const;
  [[noreturn]] void rethrow_with_key_prefix(size_t element_index) const;

 private:
  bool has_key_ = false;
};

// The data was written by a newer release. It is not corrupted, so callers must not skip or overwrite it.
class VersionError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cuwarden
