// `cuwarden check`: selects GPUs, tests them and prints the report.
#pragma once

#include <expected>
#include <string>
#include <vector>

#include "gpu/device/inventory.h"
#include "selftest/runner.h"

namespace cuwarden::selftest {

struct CheckArguments {
  Options options{.test_peers = true};
  std::vector<std::string> gpu_ids;  // as for gpu::find_gpu(); empty selects the GPUs that CUDA may use
  bool prints_json = false;
};

// Returns the selected GPUs in index order, without duplicates, or the usage error for an unknown or ambiguous ID.
std::expected<std::vector<gpu::Gpu>, std::string> select_gpus(const std::vector<gpu::Gpu>& all_gpus,
                                                              const std::vector<std::string>& gpu_ids);

// Returns the exit status.
int run_check_command(const CheckArguments& arguments);

}  // namespace cuwarden::selftest
