#include "agent/fault/dump_receiver.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>

#include "agent/fault/containment.h"
#include "agent/fault/in_flight_kernels.h"
#include "agent/fault/segv_handler.h"
#include "agent/runtime/fault_state.h"
#include "agent/runtime/tool.h"
#include "code/container/dump_filter.h"

namespace cuwarden::agent {
namespace {

using trace::DumpState;

constexpr int kFifoFlags = O_RDONLY | O_NONBLOCK | O_CLOEXEC;
constexpr int kChunkBytes = 1 << 20;
constexpr uint64_t kUnfilteredCodeBytes = 32 * trace::kMiB;

// Returns false if the program closed `fifo`.
bool wait_for_input(int fifo) {
  pollfd input{fifo, POLLIN};
  while (poll(&input, 1, -1) < 0) {
  }
  return (input.revents & POLLNVAL) == 0;
}

// Returns the number of bytes read, or 0 at the end of the dump.
size_t read_chunk(int fifo, std::span<std::byte> buffer) {
  while (wait_for_input(fifo)) {
    const ssize_t count = read(fifo, buffer.data(), buffer.size());
    if (count >= 0 || (errno != EAGAIN && errno != EINTR)) return std::max<ssize_t>(count, 0);
  }
  return 0;
}

// Filters the dump from `fifo` into `file`. Returns whether all required parts were written.
bool store_dump(int fifo, int file) try {
  struct statvfs disk{};
  if (fstatvfs(file, &disk) != 0) return false;
  const uint64_t quarter_free_bytes =
      uint64_t{disk.f_bavail} * disk.f_frsize / 4;  // a quarter is reserved for the threads
  InFlightKernels in_flight_kernels;
  return code::filter_dump(
      [&](std::span<std::byte> buffer) { return read_chunk(fifo, buffer); },
      [&](uint64_t offset, Bytes bytes) {
        return pwrite(file, bytes.data(), bytes.size(), offset) == std::ssize(bytes);
      },
      {.unfiltered_bytes = std::min(kUnfilteredCodeBytes, quarter_free_bytes),
       .max_bytes = 3 * quarter_free_bytes,
       .may_be_running = [&](std::string_view kernel) { return in_flight_kernels.may_contain(kernel); }});
} catch (const std::bad_alloc&) {
  return false;
}

bool has_failed_assertion(int file) {
  const size_t size = lseek(file, 0, SEEK_END);
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED) return false;
  const bool found = code::has_assertion_exception({static_cast<const std::byte*>(bytes), size});
  munmap(bytes, size);
  return found;
}

// The pipe's capacity is less than a dump, so the driver cannot finish writing one before this function starts.
void receive_dump(int fifo, std::span<std::byte> chunk) {
  trace::Header& header = get_process().header;
  FaultFlag::set_all_flags();
  const bool first = started_dump_count++ == 0;
  if (first) {
    header.dump = DumpState::writing;
    record_fault_time();
    contain_driver_crash();
  }
  ToolSet::get_registered_tools().notify_tools(&Tool::on_fault);
  const trace::TerminationReason ended = contain_queued_kernels();
  // A small pipe keeps the reader close behind the driver, which matters if the process must be killed at the end.
  if (ended == trace::TerminationReason::none) fcntl(fifo, F_SETPIPE_SZ, kChunkBytes);

  const std::string path = get_process().stem + trace::kDumpSuffix;
  const int file = first ? open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
  const bool is_stored = file >= 0 && store_dump(fifo, file);
  while (!is_stored && read_chunk(fifo, chunk) != 0) continue;
  header.termination_reason = ended;
  if (first) header.dump = is_stored ? DumpState::written : DumpState::lost;
  if (ended != trace::TerminationReason::none) {
    notify_monitor();
    kill(getpid(), SIGKILL);
  }
  if (is_stored && has_failed_assertion(file)) record_failed_assertion();
  if (file >= 0) close(file);
  if (first && !is_stored) unlink(path.c_str());
  fcntl(fifo, F_SETPIPE_SZ, 1 << 16);
  notify_monitor();
}

void run_dump_receiver(int fifo, const std::string& path) {
  const ScopedRelaxedCaptureMode relaxed;
  const auto chunk = std::make_unique_for_overwrite<std::array<std::byte, kChunkBytes>>();
  while (wait_for_input(fifo)) {
    receive_dump(fifo, *chunk);
    // After its writer has closed, a descriptor reports end of file permanently.
    const int reopened_fifo = open(path.c_str(), kFifoFlags);
    const bool is_reopened = reopened_fifo >= 0 && dup3(reopened_fifo, fifo, O_CLOEXEC) == fifo;
    if (reopened_fifo >= 0) close(reopened_fifo);
    resolve_context_errors();
    if (!is_reopened) return;
  }
}

}  // namespace

std::string start_dump_receiver() {
  const std::string name = get_process().stem + ".fifo";
  if (mkfifo(name.c_str(), 0600) != 0) return {};
  const int fifo = open(name.c_str(), kFifoFlags);
  unlink(name.c_str());
  if (fifo < 0) return {};

  // Named through /proc, so that it outlives the session's directory.
  std::error_code error;
  std::string path = std::filesystem::canonical("/proc/self", error) / "fd" / std::to_string(fifo);
  if (error || access(path.c_str(), W_OK) != 0) {
    close(fifo);
    return {};
  }
  start_thread("cuwarden-dump", [fifo, path] { run_dump_receiver(fifo, path); });
  return path;
}

}  // namespace cuwarden::agent
