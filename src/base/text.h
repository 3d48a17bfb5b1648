// Formatting and parsing of human-readable values.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cuwarden {

std::string format_bytes(uint64_t bytes);                            // "4 bytes", "256 KiB", "1.5 GiB"
std::string format_count(uint64_t count);                            // "2,418"
std::string format_duration(std::chrono::nanoseconds duration);      // "40 ms", "1.5 s", "3 h 12 min"
std::string format_quantity(uint64_t count, std::string_view noun);  // "1 thread", "2,418 threads", "3 crashes"

// For a value that is shown beside another. These add digits if rounding would make the two equal.
std::string format_bytes_distinct_from(uint64_t bytes, uint64_t other_bytes);  // "2,097,148 bytes" beside "2 MiB"
std::string format_duration_distinct_from(std::chrono::nanoseconds duration, std::chrono::nanoseconds other_duration);

// Skips empty parts.
std::string join_nonempty(const std::vector<std::string>& parts, std::string_view separator);
// A trailing separator does not add an empty part.
std::vector<std::string> split_string(std::string_view text, char separator);

// Parses "500ms", "30s", "1.5m", "2h", or a number of seconds without a unit. Throws std::invalid_argument.
std::chrono::nanoseconds parse_duration(std::string_view text);

// Makes untrusted text safe for a terminal: control characters and invalid UTF-8 bytes become escapes such as \x1b.
std::string escape_control_characters(std::string_view text);

// Returns `word` as one POSIX shell word, quoted only if necessary.
std::string quote_for_shell(std::string_view word);

}  // namespace cuwarden
