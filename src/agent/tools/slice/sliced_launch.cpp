#include "agent/tools/slice/sliced_launch.h"

#include <span>
#include <tuple>

#include "agent/tools/slice/submission_lock.h"

namespace cuwarden::agent::slice {
namespace {

constexpr uint64_t kSecondProbeWaves = 8;
constexpr uint64_t kIntervalCount = 16;
constexpr uint64_t kQueueCapacity = 256;  // slices that a stream takes without blocking

bool is_valid_per_slice(const CUlaunchAttribute& attribute) {
  return attribute.id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW || attribute.id == CU_LAUNCH_ATTRIBUTE_PRIORITY ||
         attribute.id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN ||
         attribute.id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP ||
         attribute.id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
}

}  // namespace

std::optional<trace::SliceFailureReason> check_launch_attributes(const CUlaunchConfig& config) {
  for (const CUlaunchAttribute& attribute : get_launch_attributes(config)) {
    switch (attribute.id) {
      case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        if (attribute.value.cooperative != 0) return trace::SliceFailureReason::cooperative;
        break;
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: return trace::SliceFailureReason::clusters;
      case CU_LAUNCH_ATTRIBUTE_IGNORE:
      case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: break;  // only allows an early start
      default:
        if (!is_valid_per_slice(attribute)) return trace::SliceFailureReason::unsupported;
    }
  }
  return std::nullopt;
}

SlicedLaunch::SlicedLaunch(Call& call, Stream& stream, const Launch& launch, const SlicedKernelModule& sliced_kernel,
                           uint64_t wave_size)
    : call_(call),
      stream_(stream),
      launch_(launch),
      sliced_kernel_(sliced_kernel),
      wave_size_(wave_size),
      slice_parameter_{.grid = launch.operation.grid} {
  std::ranges::copy_if(get_launch_attributes(launch.config), std::back_inserter(attributes_), is_valid_per_slice);
}

bool SlicedLaunch::gather_arguments() {
  if (launch_.parameters != nullptr) {
    arguments_.assign(launch_.parameters, launch_.parameters + sliced_kernel_.get_parameter_count());
  } else {
    for (const auto [offset, size] : launch_.kernel.parameters) {
      if (offset + size > launch_.arguments.size()) return false;
      arguments_.push_back(const_cast<std::byte*>(&launch_.arguments[offset]));
    }
  }
  arguments_.push_back(&slice_parameter_);
  return arguments_.size() == sliced_kernel_.get_parameter_count() + 1;
}

void SlicedLaunch::queue_interval(uint64_t slices, uint64_t waves_per_slice, LaunchTimer* timer) {
  CUlaunchConfig config = launch_.config;
  config.hStream = stream_.handle;
  config.attrs = attributes_.data();
  config.numAttrs = attributes_.size();
  const uint64_t end = queued_block_count_ + slices * waves_per_slice * wave_size_;
  uint64_t queued = 0;
  uint64_t waves = 0;
  // A box may be smaller than requested. A probe is one box; any other interval continues until it has all its blocks.
  while (has_remaining_blocks() && (slices == 1 ? queued == 0 : queued_block_count_ < end)) {
    const Box box = get_next_box(slice_parameter_.grid, queued_block_count_, waves_per_slice * wave_size_);
    slice_parameter_.origin = box.origin;
    Dim3 grid = box.size;
    if (sliced_kernel_.keeps_block_indices()) std::ranges::transform(box.origin, box.size, grid.begin(), std::plus());
    std::tie(config.gridDimX, config.gridDimY, config.gridDimZ) = std::tuple_cat(grid);
    result_ = DRIVER(cuLaunchKernelEx)(&config, sliced_kernel_.get_function(), arguments_.data(), nullptr);
    if (result_ != CUDA_SUCCESS) break;
    queued_block_count_ += get_volume(box.size);
    waves += count_waves(get_volume(box.size), wave_size_);
    ++queued;
  }
  std::atomic_ref(get_process().header.rewrite_counters.slices) += queued;
  if (timer != nullptr && queued != 0) timer->end_interval(waves, queued);
}

// Returns a wave's time, or 0 if it could not be measured.
uint64_t SlicedLaunch::probe_wave_time(LaunchTimer& timer) {
  uint64_t wave_time = 0;
  for (uint64_t round = 0, waves = 1; round < 2 && has_remaining_blocks(); ++round) {
    timer.start_interval();
    queue_interval(1, waves, &timer);
    if (!has_remaining_blocks()) break;
    wave_time = timer.wait_for_wave_time().value_or(0);
    if (wave_time == 0) break;
    waves = std::min(kSecondProbeWaves, get_waves_per_slice(get_process().settings.slice, wave_time));
  }
  return wave_time;
}

std::optional<CUresult> SlicedLaunch::submit_slices(const DurationEstimator::Estimate& estimate,
                                                    const std::shared_ptr<DurationEstimator>& estimator,
                                                    uint64_t signature) {
  if (!gather_arguments() || !make_submission_exclusive(stream_) || !sliced_kernel_.prepare_launch(stream_.handle))
    return std::nullopt;
  auto timer = estimate.needs_timing || estimate.needs_probe
                   ? std::make_unique<LaunchTimer>(stream_, launch_.operation, estimator, signature)
                   : nullptr;
  uint64_t wave_time = estimate.wave_time;
  if (estimate.needs_probe) {
    call_.mark_waiting();
    wave_time = probe_wave_time(*timer);
    if (wave_time != 0) estimator->record_wave_time(signature, wave_time, false);
  }

  const uint64_t waves = count_waves(get_volume(slice_parameter_.grid) - queued_block_count_, wave_size_);
  const uint64_t budget = get_process().settings.slice;
  uint64_t waves_per_slice = wave_time != 0 ? get_waves_per_slice(budget, wave_time) : waves / kQueueCapacity + 1;
  if (wave_time != 0 && sliced_kernel_.keeps_block_indices())
    waves_per_slice = get_waves_per_padded_slice(budget, wave_time, get_volume(slice_parameter_.grid), wave_size_);
  const uint64_t slices_per_interval = std::max<uint64_t>(2, waves / waves_per_slice / kIntervalCount + 1);
  if (timer && has_remaining_blocks()) timer->start_interval();
  while (has_remaining_blocks()) queue_interval(slices_per_interval, waves_per_slice, timer.get());

  if (queued_block_count_ == 0) return std::nullopt;
  if (timer) defer_collection(*stream_.context, std::move(timer));
  return result_;
}

}  // namespace cuwarden::agent::slice
