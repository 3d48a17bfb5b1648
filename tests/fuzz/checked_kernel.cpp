#include "code/transform/checked_kernel.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace cuwarden::code;
  const auto cubin = Cubin::parse_image({data, size});
  if (!cubin) return 0;
  // The size selects between spilling and adding registers.
  const CheckOptions options{.gpu_sm = cubin->get_sm(),
                             .max_register_count = size % 3 == 0 ? 255U : 0U,
                             .checks = {.uninit = true, .index_overflow = true}};
  const auto resolve_variable = [](std::string_view name) {
    return name.starts_with('$') ? std::nullopt : std::optional<uint64_t>(0x7f00'0000'0000);
  };
  size_t kernel_count = 0;
  for (const Function& function : cubin->list_functions()) {
    if (!function.is_kernel || ++kernel_count > 16) continue;
    OriginalCode::recover_code(function.code, cubin->get_sm());
    const auto checked = build_checked_kernel(*cubin, function, options, resolve_variable);
    if (checked && !Cubin::parse_image(checked->cubin)) __builtin_trap();
  }
  return 0;
}
