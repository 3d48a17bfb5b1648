// Initialization, the common prologue of the entry points, and entry point lookup by name.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

enum class InitState { uninitialized, ready, forked };
std::atomic<InitState> init_state = InitState::uninitialized;

std::vector<Gpu> list_visible_gpus() {
  std::vector<Gpu> all_gpus(get_gpu_count());
  for (int i = 0; i < get_gpu_count(); ++i) all_gpus[i].index = i;
  std::erase_if(all_gpus, [](const Gpu& gpu) { return gpu.index == get_setting("FAKE_SKIPPED_GPU", -1); });
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return all_gpus;
  std::vector<Gpu> visible;
  std::istringstream tokens(list);
  for (std::string token; std::getline(tokens, token, ',');) {
    const auto found = std::ranges::find_if(all_gpus, [&](const Gpu& gpu) {
      const bool is_uuid = token.starts_with("GPU-") || token.starts_with("MIG-");
      return is_uuid ? gpu.get_uuid().substr(4).starts_with(token.substr(4))
                     : token == std::to_string(&gpu - all_gpus.data());
    });
    if (found == all_gpus.end()) break;
    visible.push_back(*found);
  }
  return visible;
}

// FAKE_LOG names a file that lists the calls. FAKE_FAIL_cuX=N fails cuX with N; FAKE_STUCK_cuX=MS delays it.
CUresult apply_call_overrides(std::string name) {
  name = name.substr(0, name.find('_'));
  if (const char* log = std::getenv("FAKE_LOG")) std::ofstream(log, std::ios::app) << name + '\n';
  std::this_thread::sleep_for(std::chrono::milliseconds(get_setting(("FAKE_STUCK_" + name).c_str(), 0)));
  if (const char* system_directory = std::getenv("FAKE_SYSTEM"); system_directory != nullptr && name == "cuInit") {
    if (int error = 0; std::ifstream(system_directory + std::string("/cuda-init")) >> error)
      return static_cast<CUresult>(error);
  }
  return static_cast<CUresult>(get_setting(("FAKE_FAIL_" + name).c_str(), CUDA_SUCCESS));
}

// Returns the CUDA version that introduced `symbol` if its predecessor is still requested, and otherwise 0.
int get_introducing_version(const std::string& symbol) {
  static const std::map<std::string, int> kReleases = {{"cuGetProcAddress_v2", 12000},
                                                       {"cuCtxCreate_v4", 12050},
                                                       {"cuCtxSynchronize_v2", 13000},
                                                       {"cuCtxGetDevice_v2", 13000},
                                                       {"cuStreamGetCaptureInfo_v3", 12030}};
  const auto found = kReleases.find(symbol);
  return found != kReleases.end() ? found->second : 0;
}

void* find_entry_point(const std::string& name, int version, bool per_thread) {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&find_entry_point), &self);
  static void* const library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  for (const char* suffix : {"_v4", "_v3", "_v2", ""}) {
    if (get_introducing_version(name + suffix) > version) continue;
    for (const char* variant : {per_thread ? "_ptsz" : "", per_thread ? "_ptds" : "", ""}) {
      if (void* entry = dlsym(library, (name + suffix + variant).c_str())) return entry;
    }
  }
  return nullptr;
}

struct ErrorText {
  CUresult error;
  const char* name;
  const char* text;
};
#define TEXT(name, text) {CUDA_##name, "CUDA_" #name, text}
constexpr ErrorText kErrors[] = {
    TEXT(SUCCESS, "no error"),
    TEXT(ERROR_INVALID_VALUE, "invalid argument"),
    TEXT(ERROR_OUT_OF_MEMORY, "out of memory"),
    TEXT(ERROR_NOT_INITIALIZED, "initialization error"),
    TEXT(ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    TEXT(ERROR_INVALID_DEVICE, "invalid device ordinal"),
    TEXT(ERROR_INVALID_CONTEXT, "invalid device context"),
    TEXT(ERROR_ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    TEXT(ERROR_INVALID_HANDLE, "invalid resource handle"),
    TEXT(ERROR_NOT_FOUND, "named symbol not found"),
    TEXT(ERROR_NOT_READY, "device not ready"),
    TEXT(ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    TEXT(ERROR_LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    TEXT(ERROR_ASSERT, "device-side assert triggered"),
    TEXT(ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    TEXT(ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    TEXT(ERROR_NOT_SUPPORTED, "operation not supported"),
    TEXT(ERROR_UNKNOWN, "unknown error"),
};

CUresult get_error_text(CUresult error, const char* ErrorText::* field, const char** text) {
  const auto* found = std::ranges::find(kErrors, error, &ErrorText::error);
  *text = found != std::end(kErrors) ? found->*field : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

namespace cuwarden::fake {

Driver& get_driver() {
  static Driver& instance = *new Driver;
  return instance;
}

bool is_initialized() { return init_state == InitState::ready; }

CUresult run_entry_point(const std::function<void()>& body, const char* name) {
  if (!is_initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  if (const CUresult error = apply_call_overrides(name)) return error;
  const std::lock_guard guard(get_driver().lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (CUresult error) {
    return error;
  }
}

CUresult run_in_context(const std::function<void(Context&)>& body, const char* name) {
  return run_entry_point(
      [&] {
        Context& context = get_current_context();
        throw_unless(context.error == CUDA_SUCCESS, context.error);
        body(context);
      },
      name);
}

}  // namespace cuwarden::fake

CUresult cuInit(unsigned /*flags*/) {
  if (init_state == InitState::forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (const CUresult error = apply_call_overrides(__func__)) return error;
  const std::lock_guard guard(get_driver().lock);
  if (is_initialized()) return CUDA_SUCCESS;
  get_driver().gpus = list_visible_gpus();
  if (get_driver().gpus.empty()) return CUDA_ERROR_NO_DEVICE;
  read_dump_variables();
  pthread_atfork(nullptr, nullptr, [] { init_state = InitState::forked; });
  init_state = InitState::ready;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(get_setting("FAKE_CUDA_VERSION", 13000));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return get_error_text(error, &ErrorText::name, text); }
CUresult cuGetErrorString(CUresult error, const char** text) { return get_error_text(error, &ErrorText::text, text); }
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress_v2(const char* name, void** entry, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  *entry = find_entry_point(name, version, (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0);
  set_output(status, *entry != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return CUDA_SUCCESS;
}

#undef cuGetProcAddress
EXPORT CUresult cuGetProcAddress(const char* name, void** entry, int version, cuuint64_t flags) {
  cuGetProcAddress_v2(name, entry, version, flags, nullptr);
  return *entry != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
