#include "base/subprocess.h"
#include "gpu/device/helper_protocol.h"
#include "gpu/device/json.h"

namespace cuwarden::gpu {
namespace {

// Skips lines that are not JSON objects, because the driver's libraries may write to standard output too.
template <class Response>
SubprocessResult query_helper(std::string_view query_name, SubprocessOptions subprocess_options, Response& response,
                              const FieldTable<Response>& fields) {
  subprocess_options.argv = make_helper_command(kHelperCommand, {std::string(query_name)});
  subprocess_options.on_line = [&](std::string_view line) {
    if (const Json json = Json::try_parse_text(line); json.is_object()) response = from_json<Response>(json, fields);
  };
  return run_subprocess(std::move(subprocess_options));
}

CudaEnumeration run_cuda_query(SubprocessOptions subprocess_options) {
  CudaEnumeration enumeration;
  const SubprocessResult helper =
      query_helper("cuda", std::move(subprocess_options), enumeration, kCudaEnumerationFields);
  enumeration.timed_out = helper.has_timed_out();
  if (!helper.has_succeeded()) enumeration.error = "its initialization " + helper.describe_termination();
  return enumeration;
}

}  // namespace

Inventory list_gpus(Detail detail, std::chrono::nanoseconds timeout) {
  Inventory inventory;
  const double query_uptime = get_uptime();
  const SubprocessResult helper =
      query_helper(get_enum_name(kInventoryQueryNames, detail), {.timeout = timeout}, inventory, kInventoryFields);
  inventory.timed_out = helper.has_timed_out();
  for (Gpu& gpu : inventory.gpus) gpu.query_uptime = query_uptime;
  if (!helper.has_succeeded()) inventory.error = "the query to the NVIDIA driver " + helper.describe_termination();
  return inventory;
}

CudaEnumeration enumerate_cuda_devices(Visibility visibility, std::chrono::nanoseconds timeout) {
  SubprocessOptions subprocess_options{.timeout = timeout};
  if (visibility == Visibility::all) subprocess_options.environment["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  return run_cuda_query(std::move(subprocess_options));
}

std::optional<std::string> find_parent_gpu(const std::string& mig_uuid) {
  const CudaEnumeration enumeration =
      run_cuda_query({.timeout = std::chrono::seconds(30), .environment = {{"CUDA_VISIBLE_DEVICES", mig_uuid}}});
  return enumeration.devices.empty() ? std::nullopt : std::optional(enumeration.devices.front().uuid);
}

}  // namespace cuwarden::gpu
