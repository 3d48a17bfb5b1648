#include "agent/hooks/tool_list.h"

#include "agent/tools/guard/guard.h"
#include "agent/tools/sanitize/sanitize.h"
#include "agent/tools/slice/slice.h"
#include "agent/tools/verify/verify.h"

namespace cuwarden::agent {

void register_tools(const trace::Settings& settings) {
  // Earlier tools get each event first, and enclose later ones: each run of a verified launch is sliced.
  for (Tool* tool : {&verify::get_tool(), &slice::get_tool(), &guard::get_tool(), &sanitize::get_tool()})
    ToolSet::register_tool(*tool, settings);
}

}  // namespace cuwarden::agent
