#include "agent/record/rejected_launches.h"

#include <mutex>

namespace cuwarden::agent {
namespace {

constexpr uint32_t kMaxGridHeight = 65535;  // in y and in z

auto& rejection_mutex = make_immortal<std::mutex>();

uint64_t hash_arguments(const Arguments& arguments) {
  Arguments::Buffer buffer;
  const Bytes bytes = arguments.pack_bytes(buffer);
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

uint64_t count_blocks(const trace::Operation& launch) {
  return uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
}

}  // namespace

void record_rejected_launch(const Call& call, const Kernel& kernel, const trace::Operation& launch, Arguments arguments,
                            CUresult error) {
  ++std::atomic_ref(kernel.counts->rejected_count);
  ++get_process().header.rejected_launches;
  // An empty grid has no work to lose. Programs recover from the other two by different launches.
  if (count_blocks(launch) == 0 || call.capturing || error == CUDA_ERROR_OUT_OF_MEMORY) return;
  const std::lock_guard lock(rejection_mutex);
  if (has_unretried_launch(kernel)) return;
  trace::RejectedLaunch& rejection = kernel.counts->unretried_launch;
  rejection.launch = launch;
  rejection.call = call.hook.name;
  kernel.counts->unretried_argument_hash = hash_arguments(arguments);
  std::atomic_ref(rejection.error) = error;
}

// A retry has the same arguments. A kernel may take its size from the grid alone, so after a grid that was too large,
// a small one is other work.
void clear_rejection_if_retried(const Kernel& kernel, const trace::Operation& launch, Arguments arguments) {
  const uint64_t argument_hash = hash_arguments(arguments);
  const std::lock_guard lock(rejection_mutex);
  trace::RejectedLaunch& rejection = kernel.counts->unretried_launch;
  const bool was_too_large = std::max(rejection.launch.grid[1], rejection.launch.grid[2]) > kMaxGridHeight;
  if (was_too_large && count_blocks(launch) < kMaxGridHeight) return;
  if (argument_hash == kernel.counts->unretried_argument_hash) std::atomic_ref(rejection.error) = 0;
}

}  // namespace cuwarden::agent
