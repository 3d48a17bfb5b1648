#include "trace/reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>
#include <span>
#include <stdexcept>

#include "core/bytes.h"
#include "core/round_up.h"
#include "trace/layout.h"

namespace cuwarden::trace {
namespace {

// Uses pread(): reading a hole through a mapping would allocate storage, or raise SIGBUS on a full file system.
class TraceFile {
 public:
  explicit TraceFile(const std::filesystem::path& path) : path_(path), fd_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  TraceFile(const TraceFile&) = delete;
  ~TraceFile() { close(fd_); }

  // Throws std::runtime_error if the file is too short.
  template <class T>
  std::vector<T> read_array(size_t offset, size_t count) const {
    std::vector<T> items(count);
    if (!try_read_bytes(offset, items.data(), count * sizeof(T))) throw std::runtime_error(format_error());
    return items;
  }

  std::expected<std::unique_ptr<Header>, std::string> try_read_header() const {
    auto header = std::make_unique<Header>();
    if (!try_read_bytes(0, header.get(), sizeof(Header)) || header->magic != kMagic || header->version != kVersion) {
      return std::unexpected(format_error());
    }
    return header;
  }

  std::unique_ptr<Header> read_header() const {
    auto header = try_read_header();
    if (!header) throw std::runtime_error(header.error());
    return std::move(*header);
  }

 private:
  bool try_read_bytes(size_t offset, void* destination, size_t size) const {
    return pread(fd_, destination, size, offset) == static_cast<ssize_t>(size);
  }
  std::string format_error() const { return path_.string() + " is not a complete trace of this version"; }

  std::filesystem::path path_;
  int fd_;
};

// Removes a value from the front of `bytes`. Missing bytes read as zero.
template <class T>
T consume_value(Bytes& bytes) {
  T value{};
  const size_t size = std::min(sizeof value, bytes.size());
  std::copy_n(bytes.begin(), size, reinterpret_cast<std::byte*>(&value));
  bytes = bytes.subspan(size);
  return value;
}

template <class T>
std::vector<T> consume_array(Bytes& bytes, size_t count) {
  std::vector<T> items(std::min(count, bytes.size() / sizeof(T)));
  for (T& item : items) item = consume_value<T>(bytes);
  return items;
}

std::string consume_string(Bytes& bytes) {
  const size_t size = std::ranges::find(bytes, std::byte{0}) - bytes.begin();
  std::string text(reinterpret_cast<const char*>(bytes.data()), size);
  bytes = bytes.subspan(std::min(size + 1, bytes.size()));
  return text;
}

// Calls visit_record(position, bytes) for each complete record, oldest first.
template <class Visitor>
void scan_ring(const TraceFile& file, size_t ring_offset, size_t ring_size, size_t position_offset,
               Visitor visit_record) {
  const size_t capacity = ring_size - kMaxRecordBytes;
  const auto read_write_position = [&] { return file.read_array<uint64_t>(position_offset, 1).front(); };
  const uint64_t end = read_write_position();
  const auto ring = file.read_array<std::byte>(ring_offset, std::min<uint64_t>(end, ring_size));
  // The writer may have overwritten the oldest records during the copy.
  const uint64_t end_after_copy = std::max(read_write_position(), end);
  const uint64_t begin = end_after_copy > capacity ? end_after_copy - capacity : 0;
  for (uint64_t position = begin; position < end && position - begin < capacity; position += kRecordAlignment) {
    Bytes bytes = Bytes(ring).subspan(position % capacity);
    const auto stamp = consume_value<uint64_t>(bytes);
    const auto size = consume_value<uint32_t>(bytes);
    const auto checksum = consume_value<uint32_t>(bytes);
    if (stamp != ~position || size > std::min(bytes.size(), kMaxRecordBytes)) continue;
    if (checksum == 0 || checksum == fold_checksum(sum_words(bytes.first(size))))
      visit_record(position, bytes.first(size));
  }
}

#define SCAN_RING(file, ring, ...) \
  scan_ring(file, offsetof(Layout, ring), sizeof(Layout::ring), offsetof(Header, ring), __VA_ARGS__)

OperationRecord parse_operation_record(uint64_t position, Bytes bytes) {
  OperationRecord operation{consume_value<Operation>(bytes)};
  operation.sequence = compute_sequence(position);
  operation.arguments.assign(bytes.begin(), bytes.end());
  return operation;
}

Status build_status(const Header& header) {
  Status status{.pid = header.pid,
                .start_time = header.start_time,
                .driver_version = header.driver_version,
                .dump = header.dump,
                .dump_disabled_reason = header.dump_disabled_reason,
                .termination_reason = header.termination_reason,
                .truncated = header.truncated,
                .has_internal_error = header.has_internal_error,
                .heartbeat = header.heartbeat,
                .fault_time = header.fault_time,
                .fault_error = header.fault_error,
                .fault_context = header.fault_context,
                .rejected_launches = header.rejected_launches,
                .failed_calls = header.failed_calls,
                .diagnostic_count = header.diagnostic_count,
                .rewrite_counters = header.rewrite_counters,
                .guard = header.guard,
                .verification_counters = header.verification_counters,
                .sanitizer_counters = header.sanitizer_counters};
  for (const Context& context : header.contexts) {
    if (context.id != 0) status.contexts.push_back(context);
  }
  for (const StreamSlot& slot : header.streams) {
    if (slot.id == 0) continue;
    status.streams.push_back({slot.id, slot.context, slot.handle, slot.queued, slot.completed, slot.progress_time,
                              slot.running && slot.completed < slot.queued, slot.next_marker});
  }
  for (const ThreadSlot& slot : header.threads) {
    if (slot.tid == 0) continue;
    status.threads.push_back({slot.tid, slot.state != ThreadState::outside, slot.state == ThreadState::waiting,
                              std::string(slot.call.get_view()), slot.call_start_time, slot.stack});
  }
  return status;
}

template <size_t Index = 0>
void consume_diagnostic(uint64_t index, Bytes& bytes, std::vector<Diagnostic>& diagnostics) {
  if constexpr (Index < std::variant_size_v<Diagnostic>) {
    if (index != Index) return consume_diagnostic<Index + 1>(index, bytes, diagnostics);
    diagnostics.emplace_back(consume_value<std::variant_alternative_t<Index, Diagnostic>>(bytes));
  }
}

void parse_definition_log(Bytes log, Snapshot& snapshot) {
  std::map<Id, PythonFrame> python_frames;
  for (size_t offset = 0; offset + sizeof(EntryHeader) <= log.size();) {
    Bytes bytes = log.subspan(offset);
    const auto entry_header = consume_value<EntryHeader>(bytes);
    if (entry_header.size > bytes.size()) return;
    bytes = bytes.first(entry_header.size);
    const Id id = compute_entry_id(offset);
    offset += sizeof entry_header + round_up(entry_header.size, 8);
    switch (entry_header.kind) {
      case EntryKind::process:
        snapshot.executable = consume_string(bytes);
        while (!bytes.empty()) snapshot.command.push_back(consume_string(bytes));
        break;
      case EntryKind::kernel: {
        const auto entry = consume_value<KernelEntry>(bytes);
        auto parameters = consume_array<Parameter>(bytes, entry.parameter_count);
        snapshot.kernels[id] = {consume_string(bytes), std::move(parameters), entry.launch_count, entry.rejected_count};
        if (entry.unretried_launch.error != 0) snapshot.kernels[id].unretried_launch = entry.unretried_launch;
        break;
      }
      case EntryKind::stack: {
        const auto entry = consume_value<StackEntry>(bytes);
        Stack& stack = snapshot.stacks[id];
        stack.module_count = snapshot.modules.size();
        stack.return_addresses = consume_array<uint64_t>(bytes, entry.native_frame_count);
        for (const Id frame : consume_array<Id>(bytes, entry.python_frame_count))
          stack.python.push_back(python_frames[frame]);
        break;
      }
      case EntryKind::python_frame: {
        const auto line = consume_value<int32_t>(bytes);
        python_frames[id] = {consume_string(bytes), consume_string(bytes), line};
        break;
      }
      case EntryKind::diagnostic:
        consume_diagnostic(consume_value<uint64_t>(bytes), bytes, snapshot.diagnostics);
        break;
      case EntryKind::module: {
        const auto entry = consume_value<ModuleEntry>(bytes);
        snapshot.modules.push_back({consume_string(bytes), entry.bias, entry.begin, entry.end});
        break;
      }
    }
  }
}

void mark_operation_outcomes(Snapshot& snapshot) {
  std::set<uint64_t> rejected_sequences;
  for (const FailedCall& failure : snapshot.failures) rejected_sequences.insert(failure.sequence);
  std::map<Id, uint64_t> completed;
  for (const Stream& stream : snapshot.streams) completed[stream.id] = stream.completed;
  for (OperationRecord& operation : snapshot.operations) {
    operation.rejected = rejected_sequences.contains(operation.sequence);
    // A stream's slot is released only after it is destroyed and idle.
    const auto stream = completed.find(operation.stream);
    const bool is_completed = stream != completed.end() ? operation.sequence <= stream->second : operation.stream != 0;
    const bool is_queued =
        operation.kind != OperationKind::capture_begin && operation.kind != OperationKind::capture_end;
    operation.finished = (is_completed || !is_queued) && !operation.rejected;
  }
}

}  // namespace

std::expected<Status, std::string> read_status(const std::filesystem::path& trace) {
  return TraceFile(trace).try_read_header().transform([](const auto& header) { return build_status(*header); });
}

Snapshot read_snapshot(const std::filesystem::path& trace) {
  const TraceFile file(trace);
  Snapshot snapshot{build_status(*file.read_header())};
  SCAN_RING(file, operations, [&](uint64_t position, Bytes bytes) {
    snapshot.operations.push_back(parse_operation_record(position, bytes));
  });
  SCAN_RING(file, graph_nodes, [&](uint64_t position, Bytes bytes) {
    snapshot.graph_nodes.push_back(parse_operation_record(position, bytes));
  });
  SCAN_RING(file, freed, [&](uint64_t, Bytes bytes) { snapshot.freed.push_back(consume_value<Allocation>(bytes)); });
  SCAN_RING(file, failures,
            [&](uint64_t, Bytes bytes) { snapshot.failures.push_back(consume_value<FailedCall>(bytes)); });

  // Rereads the sizes, so that every Id in the records above is defined.
  const auto header = file.read_header();
  const size_t slot_count =
      std::min<size_t>(header->allocation_slot_count, sizeof(Layout::allocations) / sizeof(Allocation));
  snapshot.live = file.read_array<Allocation>(offsetof(Layout, allocations), slot_count);
  std::erase_if(snapshot.live, [](const Allocation& allocation) { return allocation.address == 0; });
  const size_t log_size = std::min<size_t>(header->log_size, sizeof(Layout::log));
  parse_definition_log(file.read_array<std::byte>(offsetof(Layout, log), log_size), snapshot);
  mark_operation_outcomes(snapshot);
  return snapshot;
}

}  // namespace cuwarden::trace
