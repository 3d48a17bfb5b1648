// Writes the trace that the agent would under --sanitize, since the fake driver cannot execute instrumented code.
// Each argument is one step:
//   overrun KERNEL             a checked launch that writes past the end of argument 1
//   uninit KERNEL              a checked launch that reads uninitialized memory of argument 1
//   overflow KERNEL            a checked launch whose 32-bit index into a 32 GiB buffer wraps around
//   cause                      an uninitialized read in the last launch
//   repeat COUNT               adds to the count of the last of those
//   buffers FILLED UNFILLED    sets the counts of new buffers
//   heap                       a checked module calls malloc
//   skip KERNEL REASON         an unchecked launch; REASON is the number of a trace::UncheckedReason
//   fault                      an illegal address, with no dump
//   wait                       reads a line from standard input
//   settings                   prints the sanitizer's settings
#include <fcntl.h>
#include <unistd.h>

#include <format>
#include <iostream>

#include "base/files.h"
#include "base/text.h"
#include "trace/session.h"
#include "trace/writer.h"

namespace cuwarden::trace {
namespace {

constexpr Allocation kBuffer{.address = 0x7f0000200000, .size = 1000, .allocated_time = 1, .context = 1};
constexpr Allocation kLargeBuffer{.address = 0x7e0000000000, .size = 32ULL << 30, .allocated_time = 1, .context = 1};
constexpr InvalidAccess kOverrun{
    .access = AccessKind::write, .address = kBuffer.address + kBuffer.size, .buffer = kBuffer, .argument = 1};
constexpr InvalidAccess kUninitializedRead{
    .address = kBuffer.address + 8, .buffer = kBuffer, .argument = 1, .error = AccessError::uninitialized};
constexpr InvalidAccess kIndexOverflow{
    .address = (1ULL << 32) + 5, .buffer = kLargeBuffer, .error = AccessError::index_overflow};

class SanitizerScript {
 public:
  SanitizerScript() {
    writer_->get_header().contexts[0] = {.id = 1, .pci = {"0000:3b:00.0"}, .name = {"NVIDIA H100"}};
    writer_->get_header().streams[0].id = 1;
    *writer_->reserve_allocation_slot() = kBuffer;
  }

  void run_step(const std::vector<std::string>& words) {
    Header& header = writer_->get_header();
    if (words[0] == "overrun") {
      add_access(add_checked_launch(words.at(1)), kOverrun);
    } else if (words[0] == "uninit") {
      add_access(add_checked_launch(words.at(1)), kUninitializedRead);
    } else if (words[0] == "overflow") {
      add_access(add_checked_launch(words.at(1)), kIndexOverflow);
    } else if (words[0] == "cause") {
      add_access(last_launch_, kUninitializedRead);
    } else if (words[0] == "buffers") {
      header.sanitizer_counters.filled_buffers = std::stoull(words.at(1));
      header.sanitizer_counters.unfilled_buffers = std::stoull(words.at(2));
    } else if (words[0] == "heap") {
      header.sanitizer_counters.device_heap_processes = 1;
    } else if (words[0] == "repeat") {
      last_access_->count += std::stoull(words.at(1));
    } else if (words[0] == "skip") {
      const uint32_t reason = std::stoul(words.at(2));
      writer_->add_diagnostic(UncheckedKernel{add_launch(words[1]).kernel, UncheckedReason{reason}});
      ++header.sanitizer_counters.unchecked_launches.at(reason);
    } else if (words[0] == "fault") {
      header.fault_error = 700;
      header.fault_time = read_monotonic_clock();
    } else if (words[0] == "wait") {
      std::cin.ignore(INT32_MAX, '\n');
    } else if (words[0] == "settings") {
      print_settings();
    } else {
      throw std::invalid_argument("there is no step " + words[0]);
    }
    write_all(open_file(session_ / kNotificationFifo, O_RDWR).get(), "!", kNotificationFifo);
  }

 private:
  Operation add_launch(const std::string& name) {
    const Id kernel =
        writer_->append_definition(EntryKind::kernel, {get_object_bytes(KernelEntry{.parameter_count = 1}),
                                                       get_object_bytes(Parameter{0, 8}), get_string_bytes(name)});
    Operation launch{.time = read_monotonic_clock(),
                     .context = 1,
                     .stream = 1,
                     .kernel = kernel,
                     .grid = {1, 1, 1},
                     .block = {256, 1, 1},
                     .number = 1};
    writer_->add_operation(launch, get_object_bytes(kBuffer.address));
    writer_->get_header().streams[0].queued = launch.sequence;
    return last_launch_ = launch;
  }

  Operation add_checked_launch(const std::string& kernel) {
    ++writer_->get_header().sanitizer_counters.checked_launches;
    return add_launch(kernel);
  }

  void add_access(const Operation& launch, InvalidAccess access) {
    access.launch = launch;
    access.offset = 0x40;
    access.width = 4;
    access.thread = {250, 0, 0};
    access.is_origin_known = true;
    access.count = 1;
    last_access_ = static_cast<InvalidAccess*>(writer_->add_diagnostic(access));
  }

  void print_settings() const {
    Settings settings;
    read_file(session_ / kSettingsFile).copy(reinterpret_cast<char*>(&settings), sizeof settings);
    std::cout << std::format("{} {} {} {}\n", settings.sanitize.memory, settings.sanitize.uninit,
                             settings.sanitize_budget, settings.sanitize_kernels.get_view());
  }

  fs::path session_ = getenv(kSessionVariable);
  std::unique_ptr<Writer> writer_ =
      Writer::create_file(session_ / std::format("{}-1{}", getpid(), kTraceSuffix), 13000);
  Operation last_launch_;
  InvalidAccess* last_access_ = nullptr;
};

}  // namespace
}  // namespace cuwarden::trace

// NOLINTNEXTLINE(bugprone-exception-escape): an invalid step should abort
int main(int argc, char** argv) {
  cuwarden::trace::SanitizerScript script;
  for (int index = 1; index < argc; ++index) script.run_step(cuwarden::split_string(argv[index], ' '));
}
