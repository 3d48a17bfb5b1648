// The protocol of `cuwarden gpu-helper QUERY`, the subprocess behind list_gpus(), enumerate_cuda_devices(), HealthQuery
// and XidMonitor. It responds on standard output.
#pragma once

#include <string_view>

#include "base/enum_names.h"
#include "gpu/device/inventory.h"

namespace cuwarden::gpu {

inline constexpr const char* kHelperCommand = "gpu-helper";

// The queries that list the GPUs.
inline constexpr auto kInventoryQueryNames = std::to_array<EnumName<Detail>>({
    {Detail::identity, "identity"},
    {Detail::errors, "errors"},
    {Detail::readings, "readings"},
    {Detail::processes, "holders"},
});

}  // namespace cuwarden::gpu
