#include "gpu/xid/kernel_log.h"

#include <algorithm>
#include <cstring>

#include "gpu/xid/event_aggregator.h"

namespace cuwarden::gpu {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kDriverMarker = "NVRM:";
// The extent of a record before and after its marker. The line itself may have any length.
constexpr size_t kMaxPrefixSize = 128;
constexpr size_t kMaxBodySize = 512;
constexpr size_t kChunkSize = size_t{64} << 10;  // stays in the CPU cache between the copy and the search

// Searches for "VRM:", because few lines have a capital V: nearly all of a log is skipped at the speed of memchr.
size_t find_marker(std::string_view text, size_t start_offset) {
  const size_t offset = text.find(kDriverMarker.substr(1), start_offset + 1);
  if (offset == kNotFound || text[offset - 1] == kDriverMarker[0]) return offset == kNotFound ? offset : offset - 1;
  return text.find(kDriverMarker, offset);
}

std::string_view get_last_line(std::string_view text) {
  for (const char end : {'\n', '\r'}) {
    if (const void* offset = memrchr(text.data(), end, text.size()))
      text.remove_prefix(static_cast<const char*>(offset) + 1 - text.data());
  }
  return text;
}

// Truncates `text` before the first line that is not a wrapped continuation of the previous line.
std::string_view trim_to_wrapped_lines(std::string_view text) {
  for (size_t end = 0; (end = text.find('\n', end + 1)) != kNotFound && end + 1 < text.size();) {
    const std::string_view line = text.substr(end + 1, text.find('\n', end + 1) - end - 1);
    const Timestamp time = parse_timestamp(line.substr(0, 48));
    if (line.size() <= 1 || time.uptime || time.time_of_day) return text.substr(0, end);
  }
  return text;
}

// Drops NULs: a crash leaves runs of them in a log, and they are the only difference between UTF-16 and ASCII in the
// driver's messages. Replaces a no-break space, as from a web page, with a space.
void append_normalized_text(std::string& buffer, std::string_view chunk) {
  if (chunk.find('\0') == kNotFound && chunk.find('\xa0') == kNotFound) {
    buffer += chunk;
    return;
  }
  for (const char byte : chunk) {
    if (byte == '\xa0' && buffer.ends_with('\xc2')) {
      buffer.back() = ' ';
    } else if (byte != '\0') {
      buffer += byte;
    }
  }
}

}  // namespace

struct KernelLogReader::State {
  std::string buffer;
  size_t searched_size = 0;  // earlier bytes are retained only as the next record's prefix
  XidAggregator aggregator;
  std::optional<PciAddress> pending_pci;  // from the first line of a multiline message

  void read_record(std::string_view prefix, std::string_view body);
  void read_records(size_t end_offset);
};

void KernelLogReader::State::read_record(std::string_view prefix, std::string_view body) {
  if (const auto xid = parse_xid(body)) {
    aggregator.add_entry(*xid, parse_timestamp(prefix));
    return;
  }
  Scanner scanner(body);
  if (scanner.consume_prefix("The NVIDIA GPU")) {
    pending_pci = parse_pci_address(scanner);
  } else if (scanner.consume_prefix("GPU at")) {
    const auto pci = parse_pci_address(scanner);
    constexpr size_t kUuidLength = 40;
    const std::string_view uuid = scanner.consume_prefix(":") ? scanner.read_token().substr(0, kUuidLength) : "";
    if (pci && uuid.starts_with("GPU-") && uuid.size() == kUuidLength) aggregator.record_gpu_uuid(*pci, uuid);
  }
  if (auto state = parse_fatal_state(body)) {
    if (state->lost && !state->pci) state->pci = std::exchange(pending_pci, std::nullopt);
    aggregator.add_entry(*state, parse_timestamp(prefix));
  }
}

void KernelLogReader::State::read_records(size_t end_offset) {
  const std::string_view text = buffer;
  const auto get_prefix = [&](size_t offset) {
    return get_last_line(text.substr(offset - std::min(offset, kMaxPrefixSize), std::min(offset, kMaxPrefixSize)));
  };
  size_t offset = find_marker(text, searched_size);
  std::string_view prefix = offset < end_offset ? get_prefix(offset) : "";
  while (offset < end_offset) {
    const size_t start = offset + kDriverMarker.size();
    const size_t next = find_marker(text, start);
    const std::string_view next_prefix = next == kNotFound ? "" : get_prefix(next);
    std::string_view body = text.substr(start, kMaxBodySize);
    if (next - start <= kMaxBodySize)
      body = body.substr(
          0, next - start - (next_prefix.size() < std::min(next - start, kMaxPrefixSize) ? next_prefix.size() : 0));
    read_record(prefix, trim_to_wrapped_lines(body));
    offset = next;
    prefix = next_prefix;
  }
  searched_size = std::max(searched_size, end_offset);
}

KernelLogReader::KernelLogReader() : state_(std::make_unique<State>()) {}
KernelLogReader::~KernelLogReader() = default;

void KernelLogReader::feed_bytes(std::string_view bytes) {
  constexpr size_t kLookaheadSize = kMaxBodySize + 2 * kDriverMarker.size();
  std::string& buffer = state_->buffer;
  for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), kChunkSize))) {
    append_normalized_text(buffer, bytes.substr(0, kChunkSize));
    if (buffer.size() < 4 * kLookaheadSize) continue;
    state_->read_records(buffer.size() - kLookaheadSize);
    buffer.erase(0, state_->searched_size - kMaxPrefixSize);
    state_->searched_size = kMaxPrefixSize;
  }
}

KernelLog KernelLogReader::get_log() const {
  State state_copy = *state_;
  state_copy.read_records(state_copy.buffer.size());
  return state_copy.aggregator.get_log();
}

KernelLog parse_kernel_log(std::string_view text) {
  KernelLogReader reader;
  reader.feed_bytes(text);
  return reader.get_log();
}

}  // namespace cuwarden::gpu
