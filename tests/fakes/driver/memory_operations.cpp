// Stream memory operations, queued directly or as graph nodes.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

void run_operation(Context& context, const CUstreamBatchMemOpParams& operation) {
  const auto& write = operation.writeValue;
  switch (operation.operation) {
    case CU_STREAM_MEM_OP_WRITE_VALUE_32: *reinterpret_cast<std::atomic<uint32_t>*>(write.address) = write.value; break;
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      *reinterpret_cast<std::atomic<uint64_t>*>(write.address) = write.value64;
      break;
    case CU_STREAM_MEM_OP_WAIT_VALUE_32: {
      const auto& wait = operation.waitValue;
      const auto is_condition_met = [&] {
        const uint32_t value = *reinterpret_cast<std::atomic<uint32_t>*>(wait.address);
        return wait.flags == CU_STREAM_WAIT_VALUE_EQ ? value == wait.value : value >= wait.value;
      };
      while (!is_condition_met() && Launch{.context = &context}.run_for(std::chrono::milliseconds(1))) continue;
      break;
    }
    default:
      // On a time-sliced GPU, a barrier waits for the context's next slice.
      std::this_thread::sleep_for(std::chrono::milliseconds(get_setting("FAKE_BARRIER_DELAY_MS", 0)));
  }
}

CUresult submit_operations(CUstream handle, std::vector<CUstreamBatchMemOpParams> operations, const char* name) {
  return run_entry_point(
      [&] {
        Stream& stream = find_stream(handle);
        submit_node(stream, make_batch_node(*stream.context, std::move(operations)));
      },
      name);
}

}  // namespace

Node cuwarden::fake::make_batch_node(Context& context, std::vector<CUstreamBatchMemOpParams> operations) {
  for (const CUstreamBatchMemOpParams& operation : operations) {
    throw_unless(operation.operation == CU_STREAM_MEM_OP_BARRIER ||
                 find_memory(operation.writeValue.address) != nullptr);
  }
  Node node{CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, {Work::Engine::compute}};
  node.work.run = [&context, operations] {
    for (const CUstreamBatchMemOpParams& operation : operations) run_operation(context, operation);
  };
  node.operations = std::move(operations);
  return node;
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned /*flags*/) {
  return submit_operations(stream, {{.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address, {.value = value}}}},
                           "cuStreamWriteValue");
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned /*flags*/) {
  return submit_operations(stream, {{.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, address, {.value64 = value}}}},
                           "cuStreamWriteValue");
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return submit_operations(stream, {{.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, address, {.value = value}, flags}}},
                           "cuStreamWaitValue");
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations, unsigned /*flags*/) {
  return submit_operations(stream, {operations, operations + count}, "cuStreamBatchMemOp");
}
