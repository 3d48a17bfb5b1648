#include "base/errors.h"

namespace cuwarden {

FormatError::FormatError(std::string_view key, std::string_view problem)
    : std::runtime_error(std::string(key).append(": ").append(problem)), has_key_(true) {}

void FormatError::rethrow_with_key_prefix(std::string_view parent_key) const {
  if (!has_key_) throw FormatError(parent_key, what());
  const std::string_view message = what();
  const size_t key_size = message.find(": ");
  throw FormatError(std::string(parent_key).append(".").append(message.substr(0, key_size)),
                    message.substr(key_size + 2));
}

void FormatError::rethrow_with_key_prefix(size_t element_index) const {
  rethrow_with_key_prefix(std::to_string(element_index));
}

}  // namespace cuwarden
