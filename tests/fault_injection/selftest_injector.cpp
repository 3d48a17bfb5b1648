// Injects one fault on a real GPU, between the unmodified self-test and the driver. $INJECTED_FAULT names it:
//
//   nan, wrong-sm, last-bit, hang   an edit to one kernel's PTX, which takes effect on SM 17
//   flip                            bit 41 of one word changes between two sweeps
//   alias                           the first and last pages of a buffer are the same memory
//   ptx-75, ptx-80, ...             no fault: the driver accepts only that PTX, as an old one would
//
// The modified addresses are appended to the file $INJECTED_FAULT_LOG.
#include <cstdlib>
#include <fstream>
#include <map>
#include <string_view>
#include <utility>

#include "selftest/driver.h"
#include "selftest/kernels/sweep.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
extern "C" void* __real_dlsym(void* library, const char* name);
extern "C" void* __wrap_dlsym(void* library, const char* name);
// NOLINTEND(bugprone-reserved-identifier)

namespace cuwarden::selftest {
namespace {

constexpr size_t kPageBytes = 2 << 20;
constexpr size_t kLargeBufferBytes = 32 * kPageBytes;  // only the memory test's buffers reach this size

decltype(&cuModuleLoadData) real_load;
decltype(&cuLaunchKernel) real_launch;
decltype(&cuMemAlloc) real_allocate;

std::string get_fault_name() {
  const char* name = std::getenv("INJECTED_FAULT");
  return name != nullptr ? name : "";
}

void log_address(uint64_t address) {
  std::ofstream(std::getenv("INJECTED_FAULT_LOG"), std::ios::app) << address << '\n';
}

struct PtxEdit {
  const char* kernel;
  const char* anchor_instruction;  // its first result replaces RESULT in `code`
  std::string code;
};

const std::map<std::string, PtxEdit> kPtxEdits = {
    {"nan", {"selftest_fp32", "fma.rn.f32", "@bad mov.b32 RESULT, 0x7fffffff;"}},
    {"wrong-sm", {"selftest_tensor_bf16", "mma.sync", "@bad add.f32 RESULT, RESULT, 1.0;"}},
    {"last-bit", {"selftest_special_functions", "tanh.approx", "@bad xor.b32 RESULT, RESULT, 1;"}},  // within bounds
    {"hang",
     {"selftest_fp64", "bar.sync",
      ".reg .u64 now, end; mov.u64 end, %globaltimer; add.u64 end, end, 8000000000;"
      "AGAIN: mov.u64 now, %globaltimer; setp.lt.and.u64 bad, now, end, bad; @bad bra AGAIN;"}},
};

std::string apply_ptx_edit(PtxEdit edit, std::string ptx) {
  const size_t instruction = ptx.find(edit.anchor_instruction, ptx.find(std::string(".entry ") + edit.kernel));
  const size_t name = ptx.find('%', instruction);
  for (size_t offset = 0; (offset = edit.code.find("RESULT")) != std::string::npos;) {
    edit.code.replace(offset, 6, ptx, name, ptx.find(',', name) - name);
  }
  return ptx.insert(ptx.find(';', instruction) + 1,
                    "{ .reg .pred bad; .reg .u32 sm; mov.u32 sm, %smid; setp.eq.u32 bad, sm, 17;" + edit.code + "}");
}

CUresult intercept_module_load(CUmodule* module, const void* image) {
  const std::string_view text = static_cast<const char*>(image);
  const std::string fault = get_fault_name();
  const auto edit = kPtxEdits.find(fault);
  const bool is_ptx_only = fault.starts_with("ptx-");
  if (edit == kPtxEdits.end() && !is_ptx_only) return real_load(module, image);
  if (text.find(".target sm_" + (is_ptx_only ? fault.substr(4) : "")) == std::string::npos)
    return CUDA_ERROR_INVALID_IMAGE;
  return real_load(module, is_ptx_only ? image : apply_ptx_edit(edit->second, std::string(text)).c_str());
}

CUresult intercept_launch(CUfunction kernel, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                          unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** arguments,
                          void** extra) {
  static bool is_injected = false;
  const auto* sweep = static_cast<const Sweep*>(arguments[0]);
  if (get_fault_name() == "flip" && blocks >= kLargeBufferBytes / Sweep::kBlockBytes && sweep->checks &&
      !std::exchange(is_injected, true)) {
    const uint64_t address = sweep->address + kLargeBufferBytes / 3 / 8 * 8;
    uint64_t word = 0;
    CU_CALL(cuMemcpyDtoH, &word, address, sizeof word);
    word ^= uint64_t{1} << 41;
    CU_CALL(cuMemcpyHtoD, address, &word, sizeof word);
    log_address(address);
  }
  return real_launch(kernel, blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, arguments, extra);
}

CUresult intercept_allocation(CUdeviceptr* address, size_t bytes) {
  static bool is_injected = false;
  if (get_fault_name() != "alias" || bytes < kLargeBufferBytes || std::exchange(is_injected, true))
    return real_allocate(address, bytes);
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle aliased_page = 0;
  CUmemGenericAllocationHandle middle = 0;
  CU_CALL(cuMemCreate, &aliased_page, kPageBytes, &properties, 0);
  CU_CALL(cuMemCreate, &middle, bytes - 2 * kPageBytes, &properties, 0);
  CU_CALL(cuMemAddressReserve, address, bytes, 0, 0, 0);
  CU_CALL(cuMemMap, *address + kPageBytes, bytes - 2 * kPageBytes, 0, middle, 0);
  for (const CUdeviceptr page : {*address, *address + bytes - kPageBytes}) {
    CU_CALL(cuMemMap, page, kPageBytes, 0, aliased_page, 0);
    log_address(page);
  }
  return CU_TRY(cuMemSetAccess, *address, bytes, &access, 1);
}

template <class Function>
void* replace_symbol(void* symbol, Function& real, Function replacement) {
  real = reinterpret_cast<Function>(symbol);
  return reinterpret_cast<void*>(replacement);
}

}  // namespace
}  // namespace cuwarden::selftest

void* __wrap_dlsym(void* library, const char* name) {  // NOLINT(bugprone-reserved-identifier)
  using namespace cuwarden::selftest;
  void* symbol = __real_dlsym(library, name);
  if (std::string_view(name) == "cuModuleLoadData") return replace_symbol(symbol, real_load, intercept_module_load);
  if (std::string_view(name) == "cuLaunchKernel") return replace_symbol(symbol, real_launch, intercept_launch);
  if (std::string_view(name) == "cuMemAlloc_v2") return replace_symbol(symbol, real_allocate, intercept_allocation);
  return symbol;
}
