#include "code/sass/opcodes.h"

namespace cuwarden::code {
namespace opcode_table {
namespace {

using enum Op;

// clang-format off
constexpr auto kKnownOpcodes = std::to_array<OpcodeInfo>({
    {0x002, "MOV", move, 1},              {0x003, "P2R", other, 1},             {0x004, "R2P", other},
    {0x005, "CS2R", special, 1},          {0x006, "VOTE", other, 1, 1},         {0x007, "SEL", select, 1},
    {0x008, "FSEL", other, 1},            {0x009, "FMNMX", other, 1},           {0x00a, "FSET", other, 1},
    {0x00b, "FSETP", other, 0, 2},        {0x00c, "ISETP", compare, 0, 2},      {0x00f, "VIMNMX3", other, 1},
    {0x010, "IADD3", add, 1, 2},          {0x011, "LEA", shift_add, 1, 1},      {0x012, "LOP3", logic, 1, 1},
    {0x013, "IABS", absolute, 1},         {0x016, "PRMT", permute, 1},          {0x017, "IMNMX", min_max, 1},
    {0x019, "SHF", shift, 1},             {0x01a, "SGXT", other, 1},            {0x01b, "BMSK", other, 1},
    {0x01c, "PLOP3", logic, 0, 2},        {0x01d, "PLOP3", other, 0, 2},        {0x020, "FMUL", other, 1},
    {0x021, "FADD", other, 1},            {0x023, "FFMA", other, 1},            {0x024, "IMAD", multiply_add, 1},
    {0x025, "IMAD", multiply_add, 2, 1},  {0x026, "IDP", other, 1},             {0x027, "IMAD", multiply_add, 1, 1},
    {0x028, "DMUL", other, 2},            {0x029, "DADD", other, 2},            {0x02a, "DSETP", other, 0, 2},
    {0x02b, "DFMA", other, 2},            {0x02d, "PREEXIT", other},            {0x02e, "ACQBULK", other},
    {0x030, "HADD2", other, 1},           {0x031, "HFMA2", move, 1},            {0x032, "HMUL2", other, 1},
    {0x033, "HSET2", other, 1},           {0x034, "HSETP2", other, 0, 2},       {0x035, "HFMA2", move, 1},
    {0x036, "VIADD", add, 1},             {0x037, "IMMA", other, 4},            {0x039, "I2IP", other, 1},
    {0x03c, "HMMA", other, 4},            {0x03e, "F2FP", other, 1},            {0x03f, "DMMA", other, 8},
    {0x040, "HMNMX2", other, 1, 2},       {0x043, "F2IP", other, 1},            {0x045, "I2FP", other, 1},
    {0x046, "VIADDMNMX", min_max, 1},     {0x048, "VIMNMX", min_max, 1, 2},     {0x049, "FFMA2", other, 2},
    {0x07a, "QMMA", other, 4},            {0x100, "FLO", other, 1, 1},          {0x101, "BREV", other, 1},
    {0x102, "FCHK", other, 0, 1},         {0x104, "F2F", other, 1},             {0x105, "F2I", other, 1},
    {0x106, "I2F", other, 1},             {0x107, "FRND", other, 1},            {0x108, "MUFU", other, 1},
    {0x109, "POPC", other, 1},            {0x110, "F2F", other, 2},             {0x111, "F2I", other, 2},
    {0x112, "I2F", other, 2},             {0x113, "FRND", other, 2},            {0x119, "S2R", special, 1},
    {0x11c, "B2R", other, 1, 1},          {0x14e, "LEPC", other, 2},            {0x155, "BMOV", other, 1},
    {0x189, "SHFL", other, 1, 1},         {0x1a1, "MATCH", other, 1, 1},        {0x1aa, "QSPC", other, 1, 1},
    {0x04b, "FADD2", other, 2},           {0x076, "FMNMX3", other, 1},          {0x07f, "OMMA", other, 4},
    {0x153, "RPCMOV", other, 1},          {0x1ee, "LDTM", other, 128},          {0x1f0, "HGMMA", other, 128},
    {0x1f1, "IGMMA", other, 128},         {0x1f3, "QGMMA", other, 128},

    {0x04a, "UVIMNMX", min_max, 1, 2, kAllUniform},     {0x082, "UMOV", move, 1, 0, kAllUniform},
    {0x083, "UP2UR", other, 1, 0, kAllUniform},         {0x085, "UIMNMX", other, 2, 2, kAllUniform},
    {0x087, "USEL", select, 1, 0, kAllUniform},         {0x08c, "UISETP", compare, 0, 2, kAllUniform},
    {0x090, "UIADD3", add, 1, 2, kAllUniform},          {0x091, "ULEA", shift_add, 1, 1, kAllUniform},
    {0x092, "ULOP3", logic, 1, 1, kAllUniform},         {0x096, "UPRMT", permute, 1, 0, kAllUniform},
    {0x097, "UIADD3", add, 2, 2, kAllUniform},          {0x099, "USHF", shift, 1, 0, kAllUniform},
    {0x09c, "UPLOP3", logic, 0, 2, kAllUniform},        {0x0a4, "UIMAD", multiply_add, 1, 0, kAllUniform},
    {0x0a5, "UIMAD", multiply_add, 2, 1, kAllUniform},  {0x0a6, "UIMAD", multiply_add, 1, 1, kAllUniform},
    {0x0bd, "UFLO", other, 1, 1, kAllUniform},          {0x0bf, "UPOPC", other, 1, 0, kAllUniform},
    {0x1c3, "S2UR", special, 1, 0, kAllUniform},        {0x086, "VOTEU", other, 1, 1, kAllUniform},
    {0x0ca, "R2UR", move, 1, 1, kToUniform},            {0x1c2, "R2UR", move, 1, 1, kToUniform},
    {0x1c4, "REDUX", other, 1, 0, kToUniform},          {0x0cc, "CREDUX", other, 1, 0, kToUniform},
    {0x02f, "ELECT", other, 1, 1, kToUniform},          {0x051, "UFSEL", other, 1, 0, kAllUniform},
    {0x053, "UFSETP", other, 0, 2, kAllUniform},        {0x054, "UFADD", other, 1, 0, kAllUniform},
    {0x055, "UFFMA", other, 1, 0, kAllUniform},         {0x056, "UFMUL", other, 1, 0, kAllUniform},
    {0x05a, "UI2F", other, 2, 0, kAllUniform},          {0x05c, "UF2I", other, 2, 0, kAllUniform},
    {0x05e, "UI2FP", other, 1, 0, kAllUniform},         {0x09a, "USGXT", other, 1, 0, kAllUniform},
    {0x0ba, "UF2FP", other, 1, 0, kAllUniform},

    {0x03b, "LDSM", memory},         {0x044, "STSM", memory},         {0x17e, "LDG", memory},
    {0x17f, "STG", memory},          {0x180, "LD", memory},           {0x181, "LDG", memory, 0, 1},
    {0x182, "LDC", memory},          {0x183, "LDL", memory},          {0x184, "LDS", memory},
    {0x185, "ST", memory},           {0x186, "STG", memory},          {0x187, "STL", memory},
    {0x188, "STS", memory},          {0x18a, "ATOM", memory, 0, 1},   {0x18b, "ATOM", memory, 0, 1},
    {0x18c, "ATOMS", memory},        {0x18d, "ATOMS", memory},        {0x18e, "RED", memory},
    {0x1a2, "ATOM", memory, 0, 1},   {0x1a3, "ATOMG", memory, 0, 1},  {0x1a6, "RED", memory},
    {0x1a8, "ATOMG", memory, 0, 1},  {0x1a9, "ATOMG", memory, 0, 1},  {0x1ae, "LDGSTS", memory},
    {0x0b9, "ULDC", memory, 0, 0, kAllUniform},  {0x0bb, "ULDC", memory, 0, 0, kAllUniform},
    {0x1ac, "LDCU", memory, 0, 0, kAllUniform},

    {0x160, "TEX", other, 2, 1},     {0x161, "TEX", other, 2, 1},     {0x163, "TLD4", other, 2, 1},
    {0x164, "TLD4", other, 2, 1},    {0x166, "TLD", other, 2, 1},     {0x167, "TLD", other, 2, 1},
    {0x16c, "TXD", other, 2, 1},     {0x16d, "TXD", other, 2, 1},

    {0x118, "NOP", other},           {0x11a, "DEPBAR", other},        {0x11b, "ENDCOLLECTIVE", other},
    {0x11d, "BAR", barrier},         {0x141, "BSYNC", warp_sync},     {0x142, "BREAK", other},
    {0x143, "CALL", call},           {0x144, "CALL", call},           {0x145, "BSSY", other},
    {0x146, "YIELD", yield},         {0x147, "BRA", branch},          {0x148, "WARPSYNC", warp_sync},
    {0x149, "BRX", indirect_branch}, {0x14a, "JMP", indirect_branch}, {0x14c, "JMX", indirect_branch},
    {0x14d, "EXIT", exit},           {0x150, "RET", ret},             {0x156, "BMOV", other},
    {0x158, "BRXU", indirect_branch},{0x159, "JMXU", indirect_branch},{0x15c, "BPT", trap},
    {0x15d, "NANOSLEEP", yield},     {0x18f, "CCTL", other},          {0x192, "MEMBAR", other},
    {0x1a7, "SYNCS", yield, 2, 1},   {0x1ab, "ERRBAR", other},        {0x1af, "LDGDEPBAR", other},
    {0x1b0, "ARRIVES", other},       {0x1bd, "STAS", other},          {0x1c5, "WARPGROUP", other},
    {0x1c6, "FENCE", other},         {0x152, "RPCMOV", other},        {0x1ed, "STTM", other},
    {0x1b1, "SYNCS", other},
    {0x04c, "UVIRTCOUNT", other, 0, 0, kAllUniform},    {0x140, "CCTL", other, 0, 0, kAllUniform},
    {0x1b2, "SYNCS", other, 2, 0, kAllUniform},    {0x1b4, "UTMALDG", other, 0, 0, kAllUniform},
    {0x1b5, "UTMASTG", other, 0, 0, kAllUniform},  {0x1c7, "UCGABAR", barrier, 0, 0, kAllUniform},
    {0x1b7, "UTMACMDFLUSH", other, 0, 0, kAllUniform},  {0x1b9, "UTMACCTL", other, 0, 0, kAllUniform},
    {0x1b6, "UTMAREDG", other, 0, 0, kAllUniform},      {0x1b8, "UTMAPF", other, 0, 0, kAllUniform},
    {0x1ba, "UBLKCP", other, 0, 0, kAllUniform},        {0x1c8, "USETMAXREG", other, 0, 1, kAllUniform},
    {0x1c9, "USETSHMSZ", other, 0, 0, kAllUniform},     {0x1ca, "UGETNEXTWORKID", other, 0, 0, kAllUniform},
    {0x1e3, "UTCATOMSWS", other, 1, 1, kAllUniform},    {0x1e7, "UTCCP", other, 0, 0, kAllUniform},
    {0x1e9, "UTCBAR", other, 0, 0, kAllUniform},        {0x1ea, "MMA", other, 0, 0, kAllUniform},
});
// clang-format on

constexpr auto kOpcodeTable = [] {
  std::array<OpcodeInfo, 512> table{};
  for (const OpcodeInfo& info : kKnownOpcodes) table[info.opcode] = info;
  return table;
}();

// Opcodes that mean something else on some architectures.
constexpr OpcodeInfo kVoltaMatrixStep{0x036, "HMMA", other, 4};
constexpr OpcodeInfo kBlackwellAdd{0x035, "IADD", add, 1, 1};
constexpr OpcodeInfo kPackedMultiply{0x04a, "FMUL2", other, 2};

}  // namespace
}  // namespace opcode_table

const OpcodeInfo& get_opcode_info(unsigned opcode, int sm) {
  using namespace opcode_table;
  if (opcode == kVoltaMatrixStep.opcode && sm < 90) return kVoltaMatrixStep;
  if (opcode == kBlackwellAdd.opcode && sm >= 100) return kBlackwellAdd;
  if (opcode == kPackedMultiply.opcode && sm < 120) return kPackedMultiply;
  return kOpcodeTable[opcode];
}

unsigned find_opcode(std::string_view mnemonic) {
  return std::ranges::find(opcode_table::kKnownOpcodes, mnemonic, &OpcodeInfo::mnemonic)->opcode;
}

}  // namespace cuwarden::code
