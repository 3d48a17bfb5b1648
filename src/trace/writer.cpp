#include "trace/writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace cuwarden::trace {
namespace {

constexpr size_t kGrowthStep = size_t{64} << 10;

// A long-running program can define unboundedly many stacks or kernels, so each kind, and diagnostics, has a quota.
struct LogQuota {
  size_t index, bytes;
};
constexpr LogQuota kStackQuota{0, 12 * kMiB}, kKernelQuota{1, 50 * kMiB};
constexpr LogQuota kDiagnosticQuota{2, sizeof(Layout::log) - kStackQuota.bytes - kKernelQuota.bytes};

constexpr LogQuota get_log_quota(EntryKind kind) {
  if (kind == EntryKind::diagnostic) return kDiagnosticQuota;
  return kind == EntryKind::kernel ? kKernelQuota : kStackQuota;
}

auto make_copy_callback(Bytes bytes) {
  return [source = bytes.first(std::min(bytes.size(), kMaxArgumentBytes))](std::byte* destination) -> size_t {
    return std::ranges::copy(source, destination).out - destination;
  };
}

}  // namespace

uint64_t read_monotonic_clock() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return uint64_t{1'000'000'000} * time.tv_sec + time.tv_nsec;
}

std::unique_ptr<Writer> Writer::create_file(const std::string& path, int driver_version) {
  // Exceeding this limit would kill the program with SIGXFSZ.
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < sizeof(Layout)) return nullptr;

  const std::string temporary_path = path + ".new";
  const int fd = open(temporary_path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return nullptr;
  const bool is_sized = ftruncate(fd, sizeof(Layout)) == 0 && posix_fallocate(fd, 0, sizeof(Header)) == 0;
  void* memory = is_sized ? mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
  close(fd);
  if (memory == MAP_FAILED) {
    unlink(temporary_path.c_str());
    return nullptr;
  }
  madvise(memory, sizeof(Layout), MADV_DONTDUMP);
  madvise(memory, sizeof(Layout), MADV_DONTFORK);  // the monitor treats an unmapped trace as an exited process

  std::unique_ptr<Writer> writer(new Writer(path, static_cast<Layout*>(memory)));
  Header& header = writer->get_header();
  header.magic = kMagic;
  header.version = kVersion;
  header.pid = getpid();
  header.start_time = read_monotonic_clock();
  header.driver_version = driver_version;
  return rename(temporary_path.c_str(), path.c_str()) == 0 ? std::move(writer) : nullptr;
}

Writer::~Writer() { munmap(layout_, sizeof(Layout)); }

bool Writer::commit_storage(const void* region, size_t region_size, CommittedSize& committed_size,
                            size_t required_size) {
  if (required_size <= committed_size.load(std::memory_order_acquire)) return true;
  if (out_of_space_) return false;
  const std::lock_guard lock(growth_mutex_);
  const size_t old_size = committed_size;
  if (required_size <= old_size) return true;
  const size_t new_size = std::min(round_up(required_size + old_size / 4, kGrowthStep), region_size);
  const ptrdiff_t offset = static_cast<const char*>(region) - reinterpret_cast<const char*>(layout_);
  // Reopens the file each time, because some programs close all unknown descriptors.
  const int fd = open(path_.c_str(), O_RDWR | O_CLOEXEC);
  const bool has_grown =
      required_size <= new_size && fd >= 0 && posix_fallocate(fd, offset + old_size, new_size - old_size) == 0;
  if (fd >= 0) close(fd);
  if (has_grown) {
    committed_size = new_size;
  } else {
    get_header().truncated = true;
    out_of_space_ = required_size <= region_size;
  }
  return has_grown;
}

void Writer::add_operation(Operation& operation, Bytes arguments) {
  add_operation(operation, arguments.size(), make_copy_callback(arguments));
}

void Writer::add_graph_node(const Operation& node, Bytes arguments) {
  push_record(layout_->graph_nodes, get_header().graph_nodes, graph_nodes_, node, arguments.size(),
              make_copy_callback(arguments));
}

void Writer::add_failure(const FailedCall& failure) {
  push_record(layout_->failures, get_header().failures, failures_, failure, 0, make_copy_callback({}));
  ++get_header().failed_calls;
}

void Writer::add_freed_allocation(const Allocation& allocation) {
  push_record(layout_->freed, get_header().freed, freed_, allocation, 0, make_copy_callback({}));
}

std::optional<Allocation> Writer::find_last_freed_allocation(uint64_t address) {
  constexpr size_t kRecordBytes = round_up(sizeof(RecordHeader) + sizeof(Allocation), kRecordAlignment);
  constexpr size_t kCapacity = sizeof(Layout::freed) - kMaxRecordBytes;
  const uint64_t end = get_header().freed.position;
  for (uint64_t distance = kRecordBytes; distance <= std::min<uint64_t>(end, kCapacity); distance += kRecordBytes) {
    const uint64_t position = end - distance;
    if (position % kCapacity + kRecordBytes > freed_) continue;
    const auto* record_header = reinterpret_cast<const RecordHeader*>(&layout_->freed[position % kCapacity]);
    if (record_header->stamp != ~position) continue;
    const Allocation allocation = *reinterpret_cast<const Allocation*>(record_header + 1);
    if (allocation.address == address) return allocation;
  }
  return std::nullopt;
}

void* Writer::add_diagnostic(const Diagnostic& diagnostic) {
  const Bytes bytes = std::visit([](const auto& alternative) { return get_object_bytes(alternative); }, diagnostic);
  const uint64_t index = diagnostic.index();
  const Id id = append_definition(EntryKind::diagnostic, {get_object_bytes(index), bytes});
  if (id == 0) return nullptr;
  if (!std::holds_alternative<UncheckedKernel>(diagnostic)) ++get_header().diagnostic_count;
  return &layout_->log[compute_entry_offset(id) + sizeof(EntryHeader) + sizeof index];
}

Id Writer::append_definition(EntryKind kind, std::initializer_list<Bytes> parts) {
  EntryHeader entry_header{kind, 0};
  for (const Bytes part : parts) entry_header.size += part.size();
  const std::lock_guard lock(log_mutex_);
  const size_t offset = get_header().log_size;
  const size_t end = round_up(offset + sizeof entry_header + entry_header.size, 8);
  const LogQuota quota = get_log_quota(kind);
  if (log_used_bytes_[quota.index] + (end - offset) > quota.bytes) {
    get_header().truncated = true;
    return 0;
  }
  if (!commit_storage(layout_->log.data(), layout_->log.size(), log_, end)) return 0;
  std::byte* destination = std::ranges::copy(get_object_bytes(entry_header), &layout_->log[offset]).out;
  for (const Bytes part : parts) destination = std::ranges::copy(part, destination).out;
  log_used_bytes_[quota.index] += end - offset;
  get_header().log_size = end;
  return compute_entry_id(offset);
}

KernelEntry& Writer::get_kernel_entry(Id id) {
  return *reinterpret_cast<KernelEntry*>(&layout_->log[compute_entry_offset(id) + sizeof(EntryHeader)]);
}

std::string_view Writer::get_kernel_name(Id id) {
  const auto* entry_header = reinterpret_cast<const EntryHeader*>(&layout_->log[compute_entry_offset(id)]);
  const std::string_view entry(reinterpret_cast<const char*>(entry_header + 1), entry_header->size);
  return entry.substr(sizeof(KernelEntry) + get_kernel_entry(id).parameter_count * sizeof(Parameter));
}

Allocation* Writer::reserve_allocation_slot() {
  auto& table = layout_->allocations;
  const std::lock_guard lock(log_mutex_);
  const size_t index = get_header().allocation_slot_count;
  if (!commit_storage(table.data(), sizeof table, allocations_, (index + 1) * sizeof(Allocation))) return nullptr;
  ++get_header().allocation_slot_count;
  return &table[index];
}

}  // namespace cuwarden::trace
