// The builds of fixtures/code/checked_kernels.cu, and their rewritten kernels.
#pragma once

#include "code/transform/checked_kernel.h"
#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {

inline constexpr uint64_t kVariableAddress = 0x7f12'3456'7800;

inline std::optional<uint64_t> resolve_test_variable(std::string_view name) {
  return name.starts_with('$') ? std::nullopt : std::optional(kVariableAddress);
}

// The cubins in the directory CUWARDEN_CUBINS if that is set, and otherwise our own.
inline std::vector<fs::path> list_test_cubins() {
  if (const char* directory = std::getenv("CUWARDEN_CUBINS")) return list_directory_or_throw(directory);
  std::vector<fs::path> paths = list_directory_or_throw(CUBINS);
  for (const fs::path& path : list_directory_or_throw(CHECKED_CUBINS)) paths.push_back(path);
  return paths;
}

struct CheckedFixture {
  MappedFile file;
  Cubin cubin = Cubin::parse_image(file.get_bytes()).value();

  explicit CheckedFixture(const fs::path& path) : file(path) {}
  explicit CheckedFixture(int sm) : file(std::format("{}/sm_{}.cubin", CHECKED_CUBINS, sm)) {}

  // With the default `max_register_count`, the check routine's registers are spilled.
  std::expected<CheckedKernel, RewriteError> rewrite_kernel(std::string_view name, uint32_t max_register_count = 0,
                                                            CheckSet checks = {}) const {
    return build_checked_kernel(cubin, get_function(cubin, name),
                                {.gpu_sm = cubin.get_sm(), .max_register_count = max_register_count, .checks = checks},
                                resolve_test_variable);
  }
};

inline std::string disassemble_bytes(std::string_view options, Bytes input) {
  return run_tool(std::format("'" NVDISASM "' {} in >out", options),
                  {reinterpret_cast<const char*>(input.data()), input.size()});
}

}  // namespace cuwarden::code
