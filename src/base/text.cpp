#include "base/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <format>
#include <stdexcept>
#include <utility>

namespace cuwarden {
namespace {

using namespace std::chrono_literals;

std::string format_one_decimal(double value) {
  std::string text = std::format("{:.1f}", value);
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return text;
}

// Returns the code point and byte size of the first character of `text`. The size is 0 for invalid UTF-8.
std::pair<uint32_t, size_t> decode_utf8_character(std::string_view text) {
  const size_t size = std::countl_one(static_cast<unsigned char>(text[0]));
  if (size == 0) return {text[0], 1};
  if (size == 1 || size > std::min<size_t>(text.size(), 4)) return {};
  uint32_t code = text[0] & (0x7f >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return {};
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<uint32_t, 3> min_code_points{0x80, 0x800, 0x10000};
  const bool is_valid = code >= min_code_points.at(size - 2) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return {code, is_valid ? size : 0};
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return std::format("{} byte{}", bytes, bytes == 1 ? "" : "s");
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int power = (std::bit_width(bytes) - 1) / 10;
  const std::string number = format_one_decimal(std::ldexp(static_cast<double>(bytes), -10 * power));
  return number == "1024" ? std::format("1 {}", units.at(power)) : std::format("{} {}", number, units.at(power - 1));
}

std::string format_bytes_distinct_from(uint64_t bytes, uint64_t other_bytes) {
  std::string text = format_bytes(bytes);
  if (bytes == other_bytes || text != format_bytes(other_bytes)) return text;
  const uint64_t half_unit = uint64_t{1} << ((std::bit_width(bytes) - 1) / 10 * 10 - 1);
  return bytes % half_unit == 0 ? text : format_quantity(bytes, "byte");
}

std::string format_count(uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return std::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_duration(std::chrono::nanoseconds duration) {
  const double seconds = std::chrono::duration<double>(duration).count();
  // Each bound is where the value would round up to the next unit.
  if (duration < 999'500ns) return std::format("{:.0f} us", seconds * 1e6);
  if (duration < 999'500us) return std::format("{:.0f} ms", seconds * 1e3);
  if (duration < 59'950ms) return format_one_decimal(seconds) + " s";
  const int64_t whole_seconds = std::max<int64_t>(duration / 1s, 60);
  if (seconds < 3600) return std::format("{} min {} s", whole_seconds / 60, whole_seconds % 60);
  if (seconds < 86400) return std::format("{} h {} min", whole_seconds / 3600, whole_seconds / 60 % 60);
  return std::format("{} d {} h", whole_seconds / 86400, whole_seconds / 3600 % 24);
}

std::string format_duration_distinct_from(std::chrono::nanoseconds duration, std::chrono::nanoseconds other_duration) {
  std::string text = format_duration(duration);
  if (duration == other_duration || text != format_duration(other_duration)) return text;
  const std::chrono::nanoseconds difference = std::chrono::abs(duration - other_duration);
  if (difference >= 1ms) return format_count(duration / 1ms) + " ms";
  return difference >= 1us ? format_count(duration / 1us) + " us" : format_count(duration.count()) + " ns";
}

std::chrono::nanoseconds parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, double>, 8> units{
      {{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"", 1e9}, {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}}};
  double total_ns = 0;
  std::string_view remaining = text;
  while (!remaining.empty()) {
    double value = 0;
    const char* end = std::to_address(remaining.end());
    const auto [number_end, error] = std::from_chars(std::to_address(remaining.begin()), end, value);
    const std::string_view suffix(number_end, end);
    const std::string_view unit_name = suffix.substr(0, suffix.find_first_of("0123456789."));
    const auto unit = std::ranges::find(units, unit_name, [](const auto& entry) { return entry.first; });
    // In "1h30", the unit of 30 is ambiguous.
    const bool lacks_unit = unit_name.empty() && (remaining.size() != text.size() || !suffix.empty());
    if (error != std::errc{} || unit == units.end() || lacks_unit || value < 0) break;
    total_ns += value * unit->second;
    remaining = suffix.substr(unit_name.size());
  }
  if (remaining.empty() && total_ns >= 1 && total_ns < 1e18) {
    return std::chrono::nanoseconds(static_cast<int64_t>(total_ns));
  }
  throw std::invalid_argument(
      std::format("'{}' is not a positive duration such as 500ms, 30s or 1h30m", escape_control_characters(text)));
}

std::string format_quantity(uint64_t count, std::string_view noun) {
  const bool needs_es_suffix = noun.ends_with("ch") || noun.ends_with("sh") || noun.ends_with('s');
  return std::format("{} {}{}", format_count(count), noun, count == 1 ? "" : needs_es_suffix ? "es" : "s");
}

std::string join_nonempty(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (part.empty()) continue;
    if (!text.empty()) text += separator;
    text += part;
  }
  return text;
}

std::vector<std::string> split_string(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

std::string escape_control_characters(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const auto [code, size] = decode_utf8_character(text);
    // C1 controls, and bidirectional overrides and isolates.
    const bool is_unicode_control =
        code < 0xa0 || (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    if (size == 0 || code < 0x20 || code == 0x7f) {
      escaped += std::format("\\x{:02x}", text[0] & 0xff);
    } else if (size > 1 && is_unicode_control) {
      escaped += std::format("\\u{:04x}", code);
    } else {
      escaped += text.substr(0, size);
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return escaped;
}

std::string quote_for_shell(std::string_view word) {
  const auto is_safe_character = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@%").contains(c);
  };
  if (!word.empty() && std::ranges::all_of(word, is_safe_character)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

}  // namespace cuwarden
