// The cubins that the build compiles from tests/fixtures/code.
#pragma once

#include <format>

#include "code/analysis/kernel_index.h"
#include "unit/code/cuda_tools.h"

namespace cuwarden::code {

constexpr std::array kArchitectures = {75, 80, 89, 90, 100, 120};
// Reads a build of fixtures/code/instruction_forms.cu.
inline std::string read_cubin_file(int sm) { return read_file(std::format("{}/sm_{}.cubin", CUBINS, sm)); }

inline Function get_function(const Cubin& cubin, std::string_view name) {
  const std::vector<Function> functions = cubin.list_functions();
  return functions.at(std::ranges::find(functions, name, &Function::name) - functions.begin());
}

// The builds of fixtures/code/kernel_properties.cu.
inline const auto kPropertiesBuilds = ::testing::Values("sm_75", "sm_90", "sm_120", "debug");

inline std::string read_properties_cubin(std::string_view build) {
  return read_file(std::format("{}/{}.cubin", PROPERTIES_CUBINS, build));
}

class IndexedCubinTest : public ::testing::TestWithParam<const char*> {
 protected:
  const std::string file_ = read_properties_cubin(GetParam());
  const KernelIndex index_{*Cubin::parse_image(to_bytes(file_))};
};

}  // namespace cuwarden::code
