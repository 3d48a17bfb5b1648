// The steps that call the driver. The first one initializes it, and a buffer that was never allocated gets 256 KiB.
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>

#include "script.h"

namespace {

constexpr size_t kDefaultBytes = 256 << 10;

std::recursive_mutex buffers_lock;
std::map<std::string, CUdeviceptr> buffers;
std::string module_image = "no code";
thread_local CUcontext context;
thread_local CUdevice device;
thread_local CUstream stream;
thread_local std::vector<CUstream> previous_streams;
thread_local CUevent event;
thread_local CUgraphExec graph;
thread_local unsigned grid = 8;
thread_local unsigned block = 128;
thread_local std::map<std::string, CUfunction> functions;
thread_local std::vector<CUfunction> listed_functions;

void use_gpu(const Arguments& arguments) {
  CALL(cuInit, 0);
  CALL(cuDeviceGet, &device, static_cast<int>(arguments.get_number(0)));
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
  stream = nullptr;
  event = nullptr;
  functions.clear();
}

CUdeviceptr map_memory(size_t size, CUdeviceptr address = 0) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  if (address == 0) CALL(cuMemAddressReserve, &address, 2 * size, 0, 0, 0);
  CALL(cuMemCreate, &handle, size, &properties, 0);
  CALL(cuMemMap, address, size, 0, handle, 0);
  CALL(cuMemSetAccess, address, size, &access, 1);
  CALL(cuMemRelease, handle);
  return address;
}

void allocate_buffer(const Arguments& arguments) {
  const size_t size = arguments.get_number(1, kDefaultBytes);
  const std::string kind = arguments.get_text(2, "device");
  CUdeviceptr address = 0;
  if (kind == "device") CALL(cuMemAlloc, &address, size);
  if (kind == "async") CALL(cuMemAllocAsync, &address, size, stream);
  if (kind == "managed") CALL(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
  if (kind == "pinned") CALL(cuMemHostAlloc, reinterpret_cast<void**>(&address), size, CU_MEMHOSTALLOC_DEVICEMAP);
  if (kind == "mapped") address = map_memory(size);
  if (kind == "host") address = reinterpret_cast<CUdeviceptr>(new char[size]);
  const std::lock_guard guard(buffers_lock);
  buffers[arguments.get_text(0, "a")] = address;
}

// A number, a buffer's name, or NAME+BYTES. A ~ before it inverts its bits.
CUdeviceptr evaluate_argument(const std::string& argument) {
  if (argument.starts_with('~')) return ~evaluate_argument(argument.substr(1));
  if (std::isalpha(argument.at(0)) == 0) return std::stoll(argument, nullptr, 0);
  const std::string name = argument.substr(0, argument.find('+'));
  const std::lock_guard guard(buffers_lock);
  if (!buffers.contains(name)) allocate_buffer({name});
  return buffers[name] + (name == argument ? 0 : std::stoll(argument.substr(name.size()), nullptr, 0));
}

CUdeviceptr get_buffer(const Arguments& arguments, size_t index = 0) {
  return evaluate_argument(arguments.get_text(index, "a"));
}

void free_buffer(const Arguments& arguments) {
  const std::string kind = arguments.get_text(1, "device");
  if (kind == "device") CALL(cuMemFree, get_buffer(arguments));
  if (kind == "async") CALL(cuMemFreeAsync, get_buffer(arguments), stream);
  if (kind == "pinned") CALL(cuMemFreeHost, reinterpret_cast<void*>(get_buffer(arguments)));
}

void remap_buffer(const Arguments& arguments) {
  CALL(cuMemUnmap, get_buffer(arguments), arguments.get_number(1));
  map_memory(arguments.get_number(1), get_buffer(arguments));
}

void print_free_memory(const Arguments& /*arguments*/) {
  size_t free = 0;
  size_t total = 0;
  CALL(cuMemGetInfo, &free, &total);
  std::printf("%zu\n", free);
}

void create_stream(const Arguments& arguments) {
  previous_streams.push_back(stream);
  CALL(cuStreamCreate, &stream, arguments.get_text(0) == "blocking" ? 0 : 1);
}

void destroy_stream(const Arguments& /*arguments*/) {
  CALL(cuStreamDestroy, stream);
  stream = previous_streams.back();
  previous_streams.pop_back();
}

CUfunction find_function(const std::string& name, bool from_library) {
  CUfunction& function = functions[name + (from_library ? " in a library" : "")];
  if (function != nullptr) return function;
  if (from_library) {
    CUlibrary library = nullptr;
    CALL(cuLibraryLoadData, &library, module_image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    CALL(cuLibraryGetKernel, reinterpret_cast<CUkernel*>(&function), library, name.c_str());
  } else {
    CUmodule module = nullptr;
    CALL(cuModuleLoadData, &module, module_image.c_str());
    CALL(cuModuleGetFunction, &function, module, name.c_str());
  }
  return function;
}

void launch_function(CUfunction function, const Arguments& arguments, bool extended = false) {
  std::vector<CUdeviceptr> values(16);
  std::vector<void*> pointers(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    pointers[i] = &(values[i] = evaluate_argument(arguments.get_text(i + 1, "0")));
  const CUlaunchConfig config{grid, 1, 1, block, 1, 1, 0, stream};
  if (extended) {
    CALL(cuLaunchKernelEx, &config, function, pointers.data(), nullptr);
  } else {
    CALL(cuLaunchKernel, function, grid, 1, 1, block, 1, 1, 0, stream, pointers.data(), nullptr);
  }
}

void launch_kernel(const Arguments& arguments, bool extended = false) {
  launch_function(find_function(arguments.at(0), extended), arguments, extended);
}

// Loads the module again, and launches each kernel that is listed in the file `arguments[0]`.
void launch_listed_kernels(const Arguments& arguments) {
  CUmodule module = nullptr;
  CALL(cuModuleLoadData, &module, module_image.c_str());
  std::ifstream names(arguments.at(0));
  for (std::string name; names >> name;) {
    CALL(cuModuleGetFunction, &listed_functions.emplace_back(), module, name.c_str());
    launch_function(functions["last"] = listed_functions.back(), arguments);
  }
}

void relaunch_listed_kernels(const Arguments& arguments) {
  Arguments with_name = arguments;
  with_name.insert(with_name.begin(), "");
  for (CUfunction function : listed_functions) launch_function(function, with_name);
}

// Repeats the launch that produced the recorded dump named `arguments[0]`.
void launch_faulting_kernel(const Arguments& arguments) {
  struct RecordedLaunch {
    unsigned grid, block;
    Arguments launch_arguments;
  };
  static const std::map<std::string, RecordedLaunch> kRecordedLaunches = {
      {"far_write", {8, 128, {"store_at", "a", "0x400000000", "777"}}},
      {"far_read", {8, 128, {"load_at", "a", "b", "0x400000000", "777"}}},
      {"chase", {8, 128, {"chase", "a", "b", "777"}}},
      {"misaligned", {8, 128, {"misaligned", "a", "777"}}},
      {"shared", {1, 256, {"shared_overflow", "a", "0x100000", "77"}}},
      {"assert", {8, 128, {"failed_assert", "777"}}},
      {"hang", {4, 64, {"wait_for_flag", "b", "15000000000"}}},
  };
  const RecordedLaunch& recorded = kRecordedLaunches.at(arguments.get_text(0, "far_read"));
  grid = recorded.grid;
  block = recorded.block;
  launch_kernel(recorded.launch_arguments);
}

void record_event(const Arguments& /*arguments*/) {
  if (event == nullptr) CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  CALL(cuEventRecord, event, stream);
}

void synchronize_scope(const Arguments& arguments) {
  const std::string kind = arguments.get_text(0, "context");
  if (kind == "context") CALL(cuCtxSynchronize);
  if (kind == "stream") CALL(cuStreamSynchronize, stream);
  if (kind != "event") return;
  record_event({});
  CALL(cuEventSynchronize, event);
}

void poll_until_ready(const Arguments& arguments) {
  const bool by_event = arguments.get_text(0) == "event";
  if (by_event) record_event({});
  while ((by_event ? CALL(cuEventQuery, event) : CALL(cuStreamQuery, stream)) == CUDA_ERROR_NOT_READY) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void print_first_element(const Arguments& arguments) {
  float first = 0;
  if (CALL(cuMemcpyDtoH, &first, get_buffer(arguments), sizeof first) == CUDA_SUCCESS) {
    std::printf("%s holds %g\n", arguments.get_text(0, "a").c_str(), first);
  }
}

void print_range(const Arguments& arguments) {
  CUdeviceptr start = 0;
  size_t size = 0;
  CALL(cuMemGetAddressRange, &start, &size, get_buffer(arguments));
  std::printf("offset %llu of %zu\n", get_buffer(arguments) - start, size);
}

void begin_capture(const Arguments& /*arguments*/) {
  if (stream == nullptr) CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

void instantiate_graph(const Arguments& /*arguments*/) {
  CUgraph captured = nullptr;
  CALL(cuStreamEndCapture, stream, &captured);
  CALL(cuGraphInstantiateWithFlags, &graph, captured, 0);
  CALL(cuGraphDestroy, captured);
}

void export_buffer(const Arguments& arguments) {
  CUipcMemHandle handle{};
  CALL(cuIpcGetMemHandle, &handle, get_buffer(arguments));
  std::ofstream(arguments.at(1)).write(handle.reserved, sizeof handle);
}

void import_buffer(const Arguments& arguments) {
  CUipcMemHandle handle{};
  std::ifstream(arguments.at(1)).read(handle.reserved, sizeof handle);
  CALL(cuIpcOpenMemHandle, &buffers[arguments.at(0)], handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

Steps wrap_with_context_setup(Steps steps) {
  for (auto& [name, step] : steps) {
    step = [inner = step](const Arguments& arguments) {
      if (context == nullptr) use_gpu({});
      inner(arguments);
    };
  }
  steps["gpu"] = use_gpu;
  return steps;
}

}  // namespace

const Steps& get_cuda_steps() {
  static const Steps kSteps = wrap_with_context_setup({
      {"alloc", allocate_buffer},
      {"free", free_buffer},
      {"launch", [](const Arguments& arguments) { launch_kernel(arguments); }},
      {"launch-ex", [](const Arguments& arguments) { launch_kernel(arguments, true); }},
      {"launch-each", launch_listed_kernels},
      {"launch-again", relaunch_listed_kernels},
      {"code",
       [](const Arguments& arguments) {
         module_image = (std::ostringstream() << std::ifstream(arguments.at(0)).rdbuf()).str();
       }},
      {"fault", launch_faulting_kernel},
      {"shape", [](const Arguments& arguments) { grid = arguments.get_number(0), block = arguments.get_number(1); }},
      {"stream", create_stream},
      {"destroy-stream", destroy_stream},
      {"remap", remap_buffer},
      {"free-memory", print_free_memory},
      {"release", [](const Arguments&) { CALL(cuDevicePrimaryCtxRelease, device); }},
      {"sync", synchronize_scope},
      {"query", poll_until_ready},
      {"record", record_event},
      {"wait-event", [](const Arguments&) { CALL(cuStreamWaitEvent, stream, event, 0); }},
      {"print", print_first_element},
      {"peek",
       [](const Arguments& arguments) {
         std::printf("host sees %g\n", *reinterpret_cast<float*>(get_buffer(arguments)));
       }},
      {"copy",
       [](const Arguments& arguments) {
         CALL(cuMemcpyAsync, get_buffer(arguments), get_buffer(arguments, 1), arguments.get_number(2, 4), stream);
       }},
      {"set",
       [](const Arguments& arguments) {
         CALL(cuMemsetD8Async, get_buffer(arguments), arguments.get_number(1), arguments.get_number(2, 4), stream);
       }},
      {"address", [](const Arguments& arguments) { std::printf("%#llx\n", get_buffer(arguments)); }},
      {"range", print_range},
      {"host-function",
       [](const Arguments&) {
         CALL(cuLaunchHostFunc, stream, [](void*) { std::puts("a host function ran"); }, nullptr);
       }},
      {"capture", begin_capture},
      {"instantiate", instantiate_graph},
      {"replay", [](const Arguments&) { CALL(cuGraphLaunch, graph, stream); }},
      {"export", export_buffer},
      {"import", import_buffer},
      {"reset", [](const Arguments&) { CALL(cuDevicePrimaryCtxReset, device), context = nullptr; }},
  });
  return kSteps;
}
