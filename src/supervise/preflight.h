// GPU selection and health checks before a job starts. Normally they find nothing, and the driver's state is cached.
#pragma once

#include "supervise/session/options.h"

namespace cuwarden::supervise {

// Sets CUDA_VISIBLE_DEVICES to only the GPU `id`. Throws if there is no such GPU.
void select_gpu(const std::string& id);

// Tests any visible GPU whose last job was killed or never finished. Throws if a visible one is quarantined, by a test
// or by the driver.
void check_gpu_health(const Options& options);

}  // namespace cuwarden::supervise
