// A test fixture for collecting and storing incidents.
#pragma once

#include <gtest/gtest.h>

#include "base/files.h"
#include "incident/collect/collect.h"
#include "incident/store/store.h"
#include "support/temporary_directory.h"
#include "trace/writer.h"

namespace cuwarden::incident {

constexpr uint64_t kBufferAddress = 0x7f3100bc0000;  // as in fenced_write_errbar.core
constexpr uint64_t kBufferBytes = 256 << 10;

// A session with one process, written as an agent would.
class SessionTest : public ::testing::Test {
 protected:
  SessionTest() {
    setenv("CUWARDEN_STATE_DIR", (temporary_directory / "state").c_str(), 1);
    fs::create_directory(session);
    writer = trace::Writer::create_file(session / "1-1.trace", 13000);
    writer->get_header().contexts[0] = {.id = 1, .pci = {"0000:3b:00.0"}, .name = {"NVIDIA H100"}};
    writer->get_header().streams[0].id = 1;
    const std::array<Parameter, 3> parameters{{{0, 8}, {8, 8}, {16, 4}}};
    kernel = writer->append_definition(trace::EntryKind::kernel,
                                       {get_object_bytes(trace::KernelEntry{.parameter_count = 3}),
                                        get_object_bytes(parameters), get_string_bytes("_Z8store_atPfxi")});
    replace_file(script, "import torch\n\tstep()  \r\n");
  }

  trace::Id add_python_stack(int32_t line) {
    const std::string names = std::string("main") + '\0' + script.string();
    const trace::Id frame =
        writer->append_definition(trace::EntryKind::python_frame, {get_object_bytes(line), get_string_bytes(names)});
    return writer->append_definition(trace::EntryKind::stack,
                                     {get_object_bytes(trace::StackEntry{0, 1}), get_object_bytes(frame)});
  }

  void add_allocation(uint64_t address, uint64_t size, trace::Id stack) {
    *writer->reserve_allocation_slot() = {.address = address,
                                          .size = size,
                                          .allocated_time = trace::read_monotonic_clock(),
                                          .allocated_stack = stack,
                                          .context = 1};
  }

  void add_launch(uint64_t index, trace::Id stack) {
    trace::Operation operation{.time = trace::read_monotonic_clock(),
                               .context = 1,
                               .stream = 1,
                               .stack = stack,
                               .kernel = kernel,
                               .grid = {8, 1, 1},
                               .block = {128, 1, 1},
                               .number = ++launch_count};
    writer->add_operation(operation, get_object_bytes(std::array<uint64_t, 3>{kBufferAddress, index, 777}));
    writer->get_header().streams[0].queued = operation.sequence;
  }

  void add_fault() {
    fs::copy_file("dumps/fenced_write_errbar.core", session / "1-1.core");
    writer->get_header().fault_time = trace::read_monotonic_clock();
    writer->get_header().dump = trace::DumpState::written;
  }

  fs::path collect_and_save(const Job& job = {}) {
    Incident incident = collect_incident(session, job);
    save_incident(incident, create_incident_directory());
    return incident.directory;
  }

  static uint64_t compute_directory_size(const fs::path& directory) {
    uint64_t bytes = 0;
    for (const auto& entry : fs::recursive_directory_iterator(directory))
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
    return bytes;
  }

  testing::TemporaryDirectory temporary_directory;
  fs::path session = temporary_directory / "session";
  fs::path script = temporary_directory / "train.py";
  std::unique_ptr<trace::Writer> writer;
  trace::Id kernel = 0;
  uint64_t launch_count = 0;
};

}  // namespace cuwarden::incident
