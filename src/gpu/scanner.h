// A cursor for parsing loosely formatted text. It never allocates, and never reads past the end. Inlining turns
// prefixes and bases into constants, which provides much of the speed on a log full of Xids.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cuwarden::gpu {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : remaining_(text) {}

  std::string_view get_remaining_text() const { return remaining_; }

  // Skips whitespace, and what mail, chat and terminals insert: line breaks, '>' and color escape sequences.
  [[gnu::always_inline]] void skip_separators() {
    const auto is_separator = [](char c) { return static_cast<unsigned char>(c) <= ' ' || c == '>'; };
    while (!remaining_.empty() && is_separator(remaining_.front())) {
      const size_t escape_end =
          remaining_.front() == '\x1b' ? remaining_.substr(0, 16).find('m') : std::string_view::npos;
      remaining_.remove_prefix(escape_end == std::string_view::npos ? 1 : escape_end + 1);
    }
  }

  // Skips separators, then consumes `prefix` if it comes next.
  [[gnu::always_inline]] bool consume_prefix(std::string_view prefix) {
    skip_separators();
    if (!remaining_.starts_with(prefix)) return false;
    remaining_.remove_prefix(prefix.size());
    return true;
  }

  bool skip_past_marker(std::string_view marker) {
    const size_t offset = remaining_.find(marker);
    if (offset != std::string_view::npos) remaining_.remove_prefix(offset + marker.size());
    return offset != std::string_view::npos;
  }

  // Skips separators, then reads up to the next whitespace.
  std::string_view read_token() {
    skip_separators();
    const std::string_view token = remaining_.substr(0, remaining_.find_first_of(" \t\r\n"));
    remaining_.remove_prefix(token.size());
    return token;
  }

  template <class Number = uint32_t>
  [[gnu::always_inline]] std::optional<Number> read_number(int base = 10) {
    skip_separators();
    Number value{};
    const auto [end, error] =
        std::from_chars(std::to_address(remaining_.begin()), std::to_address(remaining_.end()), value, base);
    if (error != std::errc{}) return std::nullopt;
    remaining_.remove_prefix(end - remaining_.data());
    return value;
  }

 private:
  std::string_view remaining_;
};

// A GPU is always function 0 of its device, and the kernel log omits the function.
struct PciAddress {
  uint32_t domain = 0, bus = 0, device = 0;

  auto operator<=>(const PciAddress&) const = default;
  std::string to_string() const;
};

// Accepts "PCI:0000:3b:00", "00000000:3B:00.0", "3b:00.0", or the oldest drivers' "003b:00".
std::optional<PciAddress> parse_pci_address(Scanner& scanner);

}  // namespace cuwarden::gpu
