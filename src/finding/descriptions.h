// Descriptions of the objects that findings refer to: stack frames, buffers, launches and GPUs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "base/enum_names.h"
#include "core/dim3.h"
#include "trace/records.h"

namespace cuwarden::finding {

enum class Language { python, java };

inline constexpr auto kLanguageNames = std::to_array<EnumName<Language>>({
    {Language::python, "python"},
    {Language::java, "java"},
});

// The frameworks whose memory pools diagnosis recognizes.
enum class Framework { pytorch, cupy, jax, tensorflow };

inline constexpr auto kFrameworkNames = std::to_array<EnumName<Framework>>({
    {Framework::pytorch, "PyTorch"},
    {Framework::cupy, "CuPy"},
    {Framework::jax, "JAX"},
    {Framework::tensorflow, "TensorFlow"},
});
inline std::string_view to_string(Framework framework) { return get_enum_name(kFrameworkNames, framework); }

inline constexpr auto kMemoryKindNames = std::to_array<EnumName<trace::MemoryKind>>({
    {trace::MemoryKind::device, "device"},
    {trace::MemoryKind::pool, "pool"},
    {trace::MemoryKind::managed, "managed"},
    {trace::MemoryKind::pinned, "pinned"},
    {trace::MemoryKind::registered, "registered"},
    {trace::MemoryKind::mapped, "mapped"},
    {trace::MemoryKind::imported, "imported"},
    {trace::MemoryKind::tensor, "tensor"},
    {trace::MemoryKind::pageable, "pageable"},
});

// A location in host, Python or GPU code.
struct Frame {
  std::string function;
  std::string file;  // the path at compile time
  int line = 0;
  std::string text;    // of that line
  std::string module;  // the program or library, for native host code
  uint64_t offset = 0;
  std::optional<Language> language;  // absent for native code

  bool operator==(const Frame&) const = default;
};
using Frames = std::vector<Frame>;  // innermost first, from the first frame in the user's own code

struct Buffer {
  uint64_t address = 0;
  uint64_t size = 0;
  std::optional<int64_t> offset;  // of the accessed address
  std::optional<trace::MemoryKind> memory;
  std::optional<Framework> slab_owner;  // set for a pool's slab, which may contain many tensors or arrays
  std::optional<int> argument;          // 1-based: the first argument that points into it
  std::string other_gpu;                // set if it is on a different GPU than the kernel
  std::string variable;                 // its name, if it is a module's variable
  bool freed = false;
  Frames allocated_at;
  Frames freed_at;
};

struct Argument {
  uint32_t offset = 0;  // among the kernel's parameters
  uint32_t size = 0;
  std::string value;                // "512", "0x7f3100c00000"; empty if it is a structure, or unknown
  std::string type;                 // if the mangled kernel name encodes it
  std::vector<uint64_t> words;      // its value as 64-bit words
  std::optional<uint64_t> pointer;  // its value, if it is a pointer
  std::vector<Buffer> buffers;      // the one that it points into; for a structure, those that its members do
};

struct Launch {
  std::string kernel;
  std::optional<Dim3> grid;
  std::optional<Dim3> block;
  std::optional<uint64_t> number;  // 1-based, among the launches of this kernel
  std::optional<uint32_t> stream;
  std::optional<uint32_t> graph;
  std::optional<uint64_t> replay;
  std::vector<Argument> arguments;
  Frames launched_at;  // for a kernel in a graph, where the graph was replayed
  Frames captured_at;
};

struct Gpu {
  std::optional<int> index;  // nvidia-smi's
  std::string name;
  std::string pci;
  std::string uuid;
};

}  // namespace cuwarden::finding
