#include "gpu/xid/log_line.h"

#include <algorithm>
#include <array>

namespace cuwarden::gpu {
namespace {

constexpr size_t kNoPosition = std::string_view::npos;
constexpr int kGpuLostXid = 79;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// "[   36.483319]", the last one if a logger added its own.
bool read_bracketed_uptime(std::string_view prefix, Timestamp& time) {
  for (size_t open = prefix.size(); open > 0 && (open = prefix.rfind('[', open - 1)) != kNoPosition;) {
    Scanner scanner(prefix.substr(open + 1));
    const auto seconds = scanner.read_number();
    if (!seconds || !scanner.consume_prefix(".")) continue;
    const size_t size_before = scanner.get_remaining_text().size();
    const auto microseconds = scanner.read_number();
    if (!microseconds || size_before - scanner.get_remaining_text().size() != 6 || !scanner.consume_prefix("]"))
      continue;
    time.uptime = *seconds + *microseconds / 1e6;
    time.text = prefix.substr(open, prefix.size() - scanner.get_remaining_text().size() - open);
    return true;
  }
  return false;
}

// "priority,sequence,microseconds,flags;"
bool read_kmsg_uptime(std::string_view prefix, Timestamp& time) {
  Scanner scanner(prefix);
  if (!scanner.read_number() || !scanner.consume_prefix(",") || !scanner.read_number<uint64_t>() ||
      !scanner.consume_prefix(","))
    return false;
  const auto microseconds = scanner.read_number<uint64_t>();
  if (microseconds) time.uptime = static_cast<double>(*microseconds) / 1e6;
  return microseconds.has_value();
}

// "09:12:01", with the date before it in whatever language.
void read_time_of_day(std::string_view prefix, Timestamp& time) {
  for (size_t colon = 1; (colon = prefix.find(':', colon + 1)) != kNoPosition && colon + 6 <= prefix.size();) {
    const std::string_view clock = prefix.substr(colon - 2, 8);
    if (clock[5] != ':' ||
        !std::ranges::all_of(std::array{0, 1, 3, 4, 6, 7}, [&](int i) { return is_digit(clock[i]); })) {
      continue;
    }
    if (colon > 2 && is_digit(prefix[colon - 3])) continue;  // a PCI address
    const auto parse_two_digits = [&](int i) { return (clock[i] - '0') * 10 + clock[i + 1] - '0'; };
    time.time_of_day = parse_two_digits(0) * 3600 + parse_two_digits(3) * 60 + parse_two_digits(6);
    const size_t open = prefix.rfind('[', colon);
    const size_t close = open == kNoPosition ? kNoPosition : prefix.find(']', open);
    const bool is_bracketed = close != kNoPosition && close > colon;
    Scanner date(is_bracketed ? prefix.substr(open + 1, close - open - 1) : prefix.substr(0, colon + 6));
    date.skip_separators();
    time.text = date.get_remaining_text();
    return;
  }
}

// "pid=4410, name=my job, ", where either may be absent, empty or unknown.
void read_process(Scanner& scanner, XidLogEntry& xid) {
  if (!scanner.consume_prefix("pid=")) return;
  xid.pid = scanner.read_number<int>();
  if (xid.pid <= 0) xid.pid.reset();
  if (!scanner.skip_past_marker(",") || !scanner.consume_prefix("name=")) return;
  const std::string_view name = scanner.get_remaining_text().substr(0, 16);
  xid.process = name.substr(0, std::min(name.find(','), size_t{15}));
  if (xid.process == "<unknown>") xid.process = {};
  scanner.skip_past_marker(",");
}

// A failing driver can fill a log with assertion messages, so this searches for the phrase's rarest character.
bool contains_phrase(std::string_view text, std::string_view phrase, char rarest_character) {
  const size_t offset = phrase.find(rarest_character);
  for (size_t index = text.find(rarest_character, offset); index != kNoPosition;
       index = text.find(rarest_character, index + 1)) {
    if (text.substr(index - offset).starts_with(phrase)) return true;
  }
  return false;
}

}  // namespace

Timestamp parse_timestamp(std::string_view prefix) {
  Timestamp time;
  if (!read_bracketed_uptime(prefix, time) && read_kmsg_uptime(prefix, time)) return time;
  read_time_of_day(prefix, time);
  return time;
}

std::optional<XidLogEntry> parse_xid(std::string_view body) {
  Scanner scanner(body);
  if (!scanner.consume_prefix("Xid") || !scanner.consume_prefix("(")) return std::nullopt;
  XidLogEntry xid{.pci = parse_pci_address(scanner)};
  // Under MIG, the instance follows the address.
  xid.in_mig_instance = xid.pci && scanner.consume_prefix("GPU-");
  if (!xid.pci || !(xid.in_mig_instance ? scanner.skip_past_marker(")") : scanner.consume_prefix(")")) ||
      !scanner.consume_prefix(":"))
    return std::nullopt;
  xid.code = scanner.read_number<int>();
  // Without the comma, the number may have been cut short.
  if (xid.code < 0 || !scanner.consume_prefix(",")) return std::nullopt;
  read_process(scanner, xid);
  scanner.skip_separators();
  xid.message = scanner.get_remaining_text();
  xid.info = decode_xid(*xid.code, xid.message);
  xid.lost = xid.code == kGpuLostXid;
  return xid;
}

std::optional<FatalState> find_fatal_state(std::string_view line) {
  if (contains_phrase(line, "fallen off the bus", 'b')) return FatalState::off_the_bus;
  if (contains_phrase(line, "RmInitAdapter failed", 'R')) return FatalState::initialization_failed;
  if (contains_phrase(line, "WPR2 already up", 'W')) return FatalState::firmware_still_running;
  if (contains_phrase(line, "likely needs to be reset", 'k')) return FatalState::firmware_unresponsive;
  if (contains_phrase(line, "encountered global fatal error", 'b')) return FatalState::uvm_failed;
  return std::nullopt;
}

std::optional<XidLogEntry> parse_fatal_state(std::string_view body) {
  // Only the first line is searched: the following ones may be unrelated text.
  body = body.substr(0, body.find('\n'));
  const std::optional<FatalState> kind = find_fatal_state(body);
  if (!kind) return std::nullopt;
  XidLogEntry state;
  switch (*kind) {
    case FatalState::off_the_bus: state = {.info = decode_xid(kGpuLostXid, {}), .lost = true}; break;
    case FatalState::initialization_failed:
      state.info = {"the driver could not initialise the GPU", XidCause::unknown, Action::reset_gpu};
      state.initialization_failed = true;
      break;
    case FatalState::firmware_still_running:
      state.info = {"the GPU's firmware was left running, and cannot be started again", XidCause::driver,
                    Action::reset_gpu};
      state.initialization_failed = true;
      break;
    case FatalState::firmware_unresponsive:
      state.info = {"the GPU's firmware repeatedly fails to respond", XidCause::driver, Action::reset_gpu};
      break;
    case FatalState::uvm_failed:
      state.info = {"the unified memory driver had a fatal error, on every GPU", XidCause::driver, Action::reboot};
      break;
  }
  Scanner scanner(body);
  scanner.skip_separators();
  state.message = scanner.get_remaining_text();
  if (scanner.skip_past_marker("PCI:") || scanner.consume_prefix("GPU at") || scanner.consume_prefix("GPU"))
    state.pci = parse_pci_address(scanner);
  return state;
}

std::optional<uint64_t> parse_fault_address(std::string_view message) {
  Scanner scanner(message);
  if (!scanner.skip_past_marker("@") || !scanner.consume_prefix("0x")) return std::nullopt;
  const auto high = scanner.read_number(16);
  const auto low = scanner.consume_prefix("_") ? scanner.read_number(16) : std::nullopt;
  if (!high || !low || !scanner.consume_prefix(".")) return std::nullopt;
  return uint64_t{*high} << 32 | *low;
}

std::optional<bool> parse_fault_is_write(std::string_view message) {
  Scanner scanner(message);
  if (!scanner.skip_past_marker("YPE_")) return std::nullopt;  // of "ACCESS_TYPE_"; a rare first letter is faster
  scanner.consume_prefix("VIRT_") || scanner.consume_prefix("PHYS_");
  if (scanner.consume_prefix("READ")) return false;
  if (scanner.consume_prefix("WRITE") || scanner.consume_prefix("ATOMIC")) return true;
  return std::nullopt;
}

std::string_view parse_fault_unit(std::string_view message) {
  const size_t start = message.find("(GPC ");
  if (start == kNoPosition) return {};
  Scanner scanner(message.substr(start + 5));
  if (!scanner.read_number() || !scanner.consume_prefix(", TPC") || !scanner.read_number()) return {};
  return message.substr(start + 1, message.size() - scanner.get_remaining_text().size() - start - 1);
}

}  // namespace cuwarden::gpu
