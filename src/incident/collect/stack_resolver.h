#pragma once

#include <tuple>

#include "incident/model/incident.h"
#include "symbols/host_symbolizer.h"

namespace cuwarden::incident {

// Symbolizes recorded stacks. The processes of a job share modules, so each address is resolved once.
class StackResolver {
 public:
  explicit StackResolver(std::vector<HostFrame>& frames) : frames_(frames) {}

  HostStack resolve_stack(const trace::Stack& stack, const std::vector<trace::HostModule>& modules);

 private:
  const std::vector<uint32_t>& resolve_address(const std::string& module, uint64_t offset);
  uint32_t add_frame(HostFrame frame);

  std::vector<HostFrame>& frames_;
  symbols::HostSymbolizer symbols_;
  std::map<std::string, std::map<uint64_t, std::vector<uint32_t>>> native_cache_;
  std::map<std::tuple<std::string, int, std::string>, uint32_t> python_cache_;
};

}  // namespace cuwarden::incident
