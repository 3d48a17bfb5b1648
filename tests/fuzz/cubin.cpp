#include "code/container/cubin.h"
#include "code/analysis/pointer_origin.h"
#include "code/analysis/register_recovery.h"
#include "symbols/demangle.h"
#include "symbols/gpu_symbolizer.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace cuwarden::code;
  const auto cubin = Cubin::parse_image({data, size});
  if (!cubin) return 0;
  cuwarden::symbols::GpuSymbolizer symbols(cubin->get_bytes());
  const ThreadInputs inputs{[](unsigned, uint64_t offset) { return static_cast<uint8_t>(offset * 37); },
                            [](unsigned number) { return number; }};
  for (const Function& function : cubin->list_functions()) {
    cubin->list_parameters(function);
    cuwarden::symbols::get_unqualified_name(function.name);
    symbols.resolve_frames(function.address + function.code.size() / 2, function.name);
    const ControlFlowGraph flow(function.code, cubin->get_sm());
    find_pointer_origins(flow);
    for (size_t index = flow.size(); index-- > 0;) {
      if (!flow[index].memory) continue;
      recover_registers(flow, index, inputs, {flow.size() - 1});
      break;
    }
  }
  return 0;
}
