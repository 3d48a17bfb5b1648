#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "support/temporary_directory.h"
#include "trace/reader.h"
#include "trace/writer.h"

namespace cuwarden::trace {
namespace {

struct TestTrace {
  testing::TemporaryDirectory directory;
  std::string path = directory / "1.trace";
  std::unique_ptr<Writer> writer = Writer::create_file(path, 13000);

  // Fills the arguments with `number`, so that a torn record is detectable.
  uint64_t add_launch(uint64_t number, size_t argument_bytes, Id stream = 0) const {
    Operation operation{.stream = stream, .number = number, .bytes = argument_bytes};
    writer->add_operation(operation, std::vector(argument_bytes, static_cast<std::byte>(number)));
    return operation.sequence;
  }

  void overwrite_bytes(size_t offset, const std::string& bytes) const {
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << bytes;
  }
};

bool is_complete_record(const OperationRecord& launch) {
  return launch.arguments ==
         std::vector(std::min(launch.bytes, kMaxArgumentBytes), static_cast<std::byte>(launch.number));
}

TEST(Trace, ReadsBackDefinitions) {
  const TestTrace trace;
  const Id kernel =
      trace.writer->append_definition(EntryKind::kernel, {get_object_bytes(KernelEntry{.parameter_count = 1}),
                                                          get_object_bytes(Parameter{0, 8}), get_string_bytes("blur")});
  EXPECT_EQ(trace.writer->get_kernel_name(kernel), "blur");
  trace.writer->get_kernel_entry(kernel).launch_count = 3;
  *trace.writer->reserve_allocation_slot() = {.address = 4096, .size = 12};
  trace.writer->reserve_allocation_slot();
  trace.writer->add_diagnostic(CorruptedCanary{.address = 4108});

  const Snapshot snapshot = read_snapshot(trace.path);
  EXPECT_EQ(snapshot.driver_version, 13000);
  EXPECT_EQ(snapshot.kernels.at(kernel).name, "blur");
  EXPECT_EQ(snapshot.kernels.at(kernel).launch_count, 3);
  EXPECT_EQ(snapshot.kernels.at(kernel).parameters.at(0).size, 8);
  ASSERT_EQ(snapshot.live.size(), 1);
  EXPECT_EQ(std::get<CorruptedCanary>(snapshot.diagnostics.at(0)).address, 4108);
}

TEST(Trace, ReservesSpaceForKernelsAndDiagnosticsWhenStacksFillTheLog) {
  const TestTrace trace;
  const std::vector<std::byte> filler(1024);
  while (trace.writer->append_definition(EntryKind::stack, {filler}) != 0) {
  }
  EXPECT_TRUE(trace.writer->get_header().truncated);
  while (trace.writer->append_definition(EntryKind::module, {}) != 0) {
  }
  const std::vector<std::byte> long_name(4096);
  for (int kernel = 0; kernel < 10'000; ++kernel)
    ASSERT_NE(trace.writer->append_definition(EntryKind::kernel, {long_name}), 0);
  while (trace.writer->append_definition(EntryKind::kernel, {}) != 0) {
  }
  trace.writer->add_diagnostic(CorruptedCanary{});
  EXPECT_EQ(trace.writer->get_header().diagnostic_count, 1);
}

TEST(Trace, DistinguishesFinishedInFlightAndRejectedOperations) {
  const TestTrace trace;
  StreamSlot& stream = trace.writer->get_header().streams[0];
  stream.id = 7;
  stream.completed = trace.add_launch(1, 0, 7);
  trace.writer->add_failure({.sequence = trace.add_launch(2, 0, 7)});
  stream.queued = trace.add_launch(3, 0, 7);

  const auto operations = read_snapshot(trace.path).operations;
  EXPECT_TRUE(operations.at(0).finished);
  EXPECT_TRUE(operations.at(1).rejected);
  EXPECT_FALSE(operations.at(2).finished || operations.at(2).rejected);
}

RC_GTEST_PROP(Trace, KeepsTheLatestRecordsWithNoGap, ()) {
  const TestTrace trace;
  const auto sizes = *rc::gen::nonEmpty(rc::gen::container<std::vector<size_t>>(rc::gen::inRange<size_t>(0, 5000)));
  const auto count = *rc::gen::inRange<uint64_t>(1, 2500);
  for (uint64_t number = 1; number <= count; ++number) trace.add_launch(number, sizes[number % sizes.size()]);

  const auto operations = read_snapshot(trace.path).operations;
  RC_ASSERT(operations.size() >= std::min<uint64_t>(count, 450));
  RC_ASSERT(operations.back().number == count);
  RC_ASSERT(operations.front().number == count - operations.size() + 1);
  RC_ASSERT(std::ranges::all_of(operations, is_complete_record));
}

TEST(Trace, ReturnsNoTornRecordDuringConcurrentWrites) {
  const TestTrace trace;
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (size_t size : {8, 300, 4000}) {
    threads.emplace_back([&, size](const std::stop_token& stop) {
      for (uint64_t number = 1; !stop.stop_requested(); ++number) trace.add_launch(number, size);
    });
  }
  for (size_t record_count = 0; record_count < 5000;) {
    const auto operations = read_snapshot(trace.path).operations;
    ASSERT_TRUE(std::ranges::all_of(operations, is_complete_record));
    record_count += operations.size();
  }
}

TEST(Trace, SkipsIncompleteRecord) {
  const TestTrace trace;
  trace.add_launch(1, 0);
  const uint64_t sequence = trace.add_launch(2, 0);
  trace.add_launch(3, 0);
  trace.overwrite_bytes(offsetof(Layout, operations) + (sequence - 1) * kRecordAlignment, std::string(8, '\0'));

  const auto operations = read_snapshot(trace.path).operations;
  ASSERT_EQ(operations.size(), 2);
  EXPECT_EQ(operations[1].number, 3);
}

TEST(Trace, RejectsTruncatedFileAndWrongMagic) {
  TestTrace trace;
  trace.add_launch(1, 8);
  trace.writer.reset();
  std::filesystem::resize_file(trace.path, offsetof(Layout, operations));
  EXPECT_THROW(read_snapshot(trace.path), std::runtime_error);
  trace.overwrite_bytes(0, "badmagic");
  EXPECT_FALSE(read_status(trace.path));
}

RC_GTEST_PROP(Trace, ReadsEntriesBeforeLogCorruption, (const std::string& random_bytes)) {
  const TestTrace trace;
  for (int i = 0; i < 8; ++i)
    trace.writer->append_definition(EntryKind::stack,
                                    {get_object_bytes(StackEntry{1, 0}), get_object_bytes(uint64_t{42})});
  trace.overwrite_bytes(offsetof(Layout, log) + *rc::gen::inRange(24, 192), random_bytes);
  RC_ASSERT(read_snapshot(trace.path).stacks.at(1).return_addresses == std::vector<uint64_t>{42});
}

}  // namespace
}  // namespace cuwarden::trace
