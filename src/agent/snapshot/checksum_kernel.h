// The only kernel that a snapshot needs. It is PTX of an old version, so that every driver can compile it.
//
// A block processes one Chunk. It sums a hash of each aligned word and its address, which detects any change to a
// single word. It also reports whether any word points into one of `count` sorted Ranges, other than the chunk's own.
#pragma once

#include "agent/snapshot/memory_map.h"

namespace cuwarden::agent {

struct Chunk {
  AddressInterval bytes;
  AddressInterval region;
};

struct ChunkChecksum {
  uint64_t checksum = 0;
  uint64_t has_pointers = 0;
};

inline constexpr unsigned kChecksumThreads = 1024;
inline constexpr const char* kChecksumKernel = "cuwarden_checksum";
inline constexpr const char* kChecksumPtx = R"(
.version 6.3
.target sm_75
.address_size 64

.visible .entry cuwarden_checksum(.param .u64 chunks, .param .u64 results, .param .u64 ranges, .param .u32 count)
.maxntid 1024
.minnctapersm 2
{
  .reg .pred p;
  .reg .b32 block, thread, n, low, high, middle;
  .reg .b64 table, result, at, end, own_begin, own_end, lowest, highest, word, x, y, sum;

  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  ld.param.u64 table, [chunks];
  mad.wide.u32 table, block, 32, table;
  ld.global.v2.u64 {at, end}, [table];
  ld.global.v2.u64 {own_begin, own_end}, [table+16];
  ld.param.u64 result, [results];
  mad.wide.u32 result, block, 16, result;
  ld.param.u64 table, [ranges];
  ld.param.u32 n, [count];
  ld.global.u64 lowest, [table];
  mov.u64 highest, 0;
  setp.ne.u32 p, n, 0;
  mad.wide.u32 x, n, 16, table;
  @p ld.global.u64 highest, [x+-8];
  and.b64 at, at, -8;
  mad.wide.u32 at, thread, 8, at;
  mov.u64 sum, 0;

next_word:
  setp.ge.u64 p, at, end;
  @p bra reduce_sum;
  ld.global.u64 word, [at];
  mad.lo.u64 x, at, 0x9e3779b97f4a7c15, word;
  add.u64 at, at, 8192;
  shr.u64 y, x, 32;
  xor.b64 x, x, y;
  mul.lo.u64 x, x, 0xd6e8feb86659fd93;
  shr.u64 y, x, 32;
  xor.b64 x, x, y;
  mul.lo.u64 x, x, 0xd6e8feb86659fd93;
  shr.u64 y, x, 32;
  xor.b64 x, x, y;
  add.u64 sum, sum, x;

  setp.ge.u64 p, word, own_begin;
  setp.lt.and.u64 p, word, own_end, p;
  setp.lt.or.u64 p, word, lowest, p;
  setp.gt.or.u64 p, word, highest, p;
  @p bra next_word;
  mov.u32 low, 0;
  mov.u32 high, n;
bisect:
  add.u32 middle, low, high;
  shr.u32 middle, middle, 1;
  mad.wide.u32 x, middle, 16, table;
  ld.global.v2.u64 {x, y}, [x];
  setp.lt.u64 p, word, x;
  selp.u32 high, middle, high, p;
  @!p add.u32 low, middle, 1;
  setp.le.and.u64 p, word, y, !p;
  @p st.global.u64 [result+8], 1;
  setp.lt.and.u32 p, low, high, !p;
  @p bra bisect;
  bra next_word;

reduce_sum:
  mov.u32 n, 16;
reduce_step:
  mov.b64 {low, high}, sum;
  shfl.sync.bfly.b32 low, low, n, 31, -1;
  shfl.sync.bfly.b32 high, high, n, 31, -1;
  mov.b64 x, {low, high};
  add.u64 sum, sum, x;
  shr.u32 n, n, 1;
  setp.ne.u32 p, n, 0;
  @p bra reduce_step;
  and.b32 thread, thread, 31;
  setp.eq.u32 p, thread, 0;
  @p red.global.add.u64 [result], sum;
  ret;
}
)";

}  // namespace cuwarden::agent
