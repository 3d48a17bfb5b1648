// Times collecting, saving and reporting an incident, at ten times the usual sizes. It needs no GPU.
// Usage: incident-bench CORE, with tests/fixtures/dumps/full_grid_errbar.core for instance.

#include <cstdlib>
#include <ctime>
#include <format>
#include <random>

#include "base/files.h"
#include "base/print.h"
#include "diagnose/diagnose.h"
#include "incident/collect/collect.h"
#include "incident/store/store.h"
#include "report/report.h"
#include "support/temporary_directory.h"
#include "trace/writer.h"

namespace cuwarden {
namespace {

struct Workload {
  const char* name;
  int process_count;
  size_t allocation_count;  // this and the following counts are per process
  size_t kernel_count;
  size_t argument_words;
};

// Every launch is still in flight, and all differ: the worst case for the collector.
void write_faulted_process(const fs::path& stem, const Workload& workload, const fs::path& core) {
  constexpr uint64_t kBase = 0x7e0000000000;
  const auto writer = trace::Writer::create_file(stem.string() + ".trace", 13000);
  trace::Header& header = writer->get_header();
  header.pid = std::stoi(stem.filename());
  header.contexts[0] = {.id = 1};
  header.streams[0].id = 1;
  for (uint64_t i = 0; i < workload.allocation_count; ++i) {
    *writer->reserve_allocation_slot() = {
        .address = kBase + 512 * i, .size = 512, .allocated_time = trace::read_monotonic_clock(), .context = 1};
  }
  std::vector<trace::Id> kernels;
  for (size_t i = 0; i < workload.kernel_count; ++i) {
    const std::string name = i == 0 ? "_Z8store_atPfxi" : std::format("kernel_{}", i);
    const Parameter parameter{0, static_cast<uint32_t>(8 * workload.argument_words)};
    kernels.push_back(
        writer->append_definition(trace::EntryKind::kernel, {get_object_bytes(trace::KernelEntry{.parameter_count = 1}),
                                                             get_object_bytes(parameter), get_string_bytes(name)}));
  }
  std::minstd_rand random(header.pid);
  std::vector<uint64_t> words(workload.argument_words);
  for (size_t i = 0; i < 20'000; ++i) {
    for (uint64_t& word : words) word = kBase + random() % (512 * workload.allocation_count);
    trace::Operation launch{
        .time = trace::read_monotonic_clock(), .context = 1, .stream = 1, .kernel = kernels[i % kernels.size()]};
    writer->add_operation(launch, std::as_bytes(std::span(words)));
  }
  fs::create_symlink(fs::absolute(core), stem.string() + ".core");
  header.fault_time = trace::read_monotonic_clock();
  header.dump = trace::DumpState::written;
}

void measure_workload(const Workload& workload, const fs::path& core) {
  const testing::TemporaryDirectory directory;
  setenv("CUWARDEN_STATE_DIR", directory.get_path().c_str(), 1);
  for (int pid = 1; pid <= workload.process_count; ++pid)
    write_faulted_process(directory / std::to_string(pid), workload, core);
  const std::clock_t start = std::clock();
  incident::Incident incident = incident::collect_incident(directory.get_path(), {});
  incident::save_incident(incident, directory / "out");
  report::render_text(diagnose::diagnose_incident(incident));
  const double milliseconds = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  uint64_t bytes = 0;
  for (const auto& file : fs::directory_iterator(directory / "out")) bytes += file.file_size();
  print_formatted("{:<36} {:5.0f} ms of CPU {:5.1f} MB\n", workload.name, milliseconds,
                  static_cast<double>(bytes) / 1e6);
}

}  // namespace
}  // namespace cuwarden

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("expected one argument, the path of a core dump");
  for (const cuwarden::Workload& workload : {cuwarden::Workload{"100 allocations", 1, 100, 10, 3},
                                             {"100,000 allocations", 1, 100'000, 10, 3},
                                             {"the same, 4 KiB of arguments", 1, 100'000, 10, 512},
                                             {"10,000 kernels", 1, 1000, 10'000, 3},
                                             {"64 processes of 10,000 allocations", 64, 10'000, 10, 3}}) {
    cuwarden::measure_workload(workload, arguments[1]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "incident-bench: %s\n", error.what());
  return 2;
}
