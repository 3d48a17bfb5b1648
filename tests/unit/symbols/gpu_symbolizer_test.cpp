#include "symbols/gpu_symbolizer.h"

#include <gmock/gmock.h>

#include "code/container/cubin.h"
#include "code/sass/instruction.h"
#include "unit/symbols/frame_formatting.h"

namespace cuwarden::symbols {
namespace {

using ::testing::ElementsAre;

// Relocates the debug sections as the driver does when it loads all kernels but `call_unloaded`. Returns the frames
// of each kernel's last store.
std::map<std::string, std::vector<std::string>> resolve_store_frames(const std::string& name) {
  std::string file = read_file(fs::path(BUILT) / name);
  const code::Cubin cubin = code::Cubin::parse_image(std::as_bytes(std::span(file))).value();
  std::map<uint32_t, uint64_t> loaded;
  for (const code::Function& function : cubin.list_functions()) {
    if (function.name != "call_unloaded") loaded[function.section] = 0x7f0000000000 - function.section * 0x10000;
  }
  for (const std::string target : {".debug_line", ".debug_info"}) {
    const Bytes table = cubin.find_section(".rela" + target).value_or(code::Section{}).bytes;
    for (size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Rela)) {
      const auto entry = code::read_value<Elf64_Rela>(table, offset);
      const Elf64_Sym symbol = cubin.get_symbol(ELF64_R_SYM(entry.r_info));
      if (!loaded.contains(symbol.st_shndx)) continue;
      const uint64_t address = loaded[symbol.st_shndx] + symbol.st_value + entry.r_addend;
      std::memcpy(&file[cubin.find_section(target)->header.sh_offset + entry.r_offset], &address, sizeof address);
    }
  }
  GpuSymbolizer symbolizer(cubin.get_bytes());
  std::map<std::string, std::vector<std::string>> frames;
  for (const code::Function& function : cubin.list_functions()) {
    for (size_t offset = 0; offset < function.code.size(); offset += code::kInstructionSize) {
      if (!code::decode_instruction(function.code.subspan(offset), 90).mnemonic.starts_with("ST")) continue;
      frames[std::string(function.name)] =
          format_frames(symbolizer.resolve_frames(loaded[function.section] + offset, function.name));
    }
  }
  return frames;
}

TEST(GpuSymbolizer, ResolvesInlinedCallsInEveryFunction) {
  for (const char* build : {"lineinfo.cubin", "debug.cubin"}) {
    auto frames = resolve_store_frames(build);
    EXPECT_THAT(frames["call_nested"], ElementsAre("ns::store_value inlined.cu:4", "ns::store_scaled<int> inlined.cu:9",
                                                   "call_nested inlined.cu:14"))
        << build;
    EXPECT_THAT(frames["call_direct"], ElementsAre("ns::store_value inlined.cu:4", "call_direct inlined.cu:19"))
        << build;
    EXPECT_THAT(frames["call_unloaded"], ElementsAre("call_unloaded :0")) << build;
  }
}

}  // namespace
}  // namespace cuwarden::symbols
