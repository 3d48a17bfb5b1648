// One launch, as slices.
#pragma once

#include "agent/runtime/api_call.h"
#include "agent/tools/slice/grid_partition.h"
#include "agent/tools/slice/launch_timer.h"
#include "agent/tools/slice/sliced_kernel.h"

namespace cuwarden::agent::slice {

// Returns the reason if an attribute in `config` prevents slicing.
std::optional<trace::SliceFailureReason> check_launch_attributes(const CUlaunchConfig& config);

class SlicedLaunch {
 public:
  SlicedLaunch(Call& call, Stream& stream, const Launch& launch, const SlicedKernelModule& sliced_kernel,
               uint64_t wave_size);

  // Returns nullopt if no block was queued, so that the launch can still run unsliced. It throws only in that case too.
  std::optional<CUresult> submit_slices(const DurationEstimator::Estimate& estimate,
                                        const std::shared_ptr<DurationEstimator>& estimator, uint64_t signature);

 private:
  bool gather_arguments();
  uint64_t probe_wave_time(LaunchTimer& timer);
  void queue_interval(uint64_t slices, uint64_t waves_per_slice, LaunchTimer* timer);
  bool has_remaining_blocks() const {
    return result_ == CUDA_SUCCESS && queued_block_count_ < get_volume(slice_parameter_.grid);
  }

  Call& call_;
  Stream& stream_;
  const Launch& launch_;
  const SlicedKernelModule& sliced_kernel_;
  const uint64_t wave_size_;
  std::vector<CUlaunchAttribute> attributes_;
  std::vector<void*> arguments_;
  code::ptx::SliceParameter slice_parameter_{};
  uint64_t queued_block_count_ = 0;
  CUresult result_ = CUDA_SUCCESS;
};

}  // namespace cuwarden::agent::slice
