// The entry points for which a null stream means the per-thread default stream.
#include "fakes/driver/driver.h"

// Every argument of these calls is an integer or a pointer, so eleven words forward any of them.
using Word = uintptr_t;
using Entry = CUresult (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

#define DEFINE_VARIANT(name, suffix)                                                                           \
  EXPORT CUresult name##suffix(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, \
                               Word k) {                                                                       \
    cuwarden::fake::per_thread_default_stream = true;                                                          \
    const volatile auto entry = reinterpret_cast<Entry>(reinterpret_cast<void (*)()>(&(name)));                \
    const CUresult result = entry(a, b, c, d, e, f, g, h, i, j, k);                                            \
    cuwarden::fake::per_thread_default_stream = false;                                                         \
    return result;                                                                                             \
  }
#define PTSZ(name) DEFINE_VARIANT(name, _ptsz)
#define PTDS(name) DEFINE_VARIANT(name, _ptds)

PTSZ(cuLaunchKernel)
PTSZ(cuLaunchKernelEx)
PTSZ(cuLaunchCooperativeKernel)
PTSZ(cuLaunchHostFunc)
PTSZ(cuStreamAddCallback)
PTSZ(cuStreamSynchronize)
PTSZ(cuStreamQuery)
PTSZ(cuStreamWaitEvent)
PTSZ(cuStreamGetCtx)
PTSZ(cuStreamGetId)
PTSZ(cuStreamGetFlags)
PTSZ(cuStreamIsCapturing)
PTSZ(cuStreamBeginCapture_v2)
PTSZ(cuStreamEndCapture)
PTSZ(cuStreamGetCaptureInfo_v3)
PTSZ(cuStreamWriteValue32_v2)
PTSZ(cuStreamWriteValue64_v2)
PTSZ(cuStreamBatchMemOp_v2)
PTSZ(cuEventRecord)
PTSZ(cuEventRecordWithFlags)
PTSZ(cuGraphLaunch)
PTSZ(cuGraphInstantiateWithParams)
PTSZ(cuMemAllocAsync)
PTSZ(cuMemAllocFromPoolAsync)
PTSZ(cuMemFreeAsync)
PTSZ(cuMemcpyAsync)
PTSZ(cuMemcpyHtoDAsync_v2)
PTSZ(cuMemcpyDtoHAsync_v2)
PTSZ(cuMemcpyDtoDAsync_v2)
PTSZ(cuMemsetD8Async)
PTSZ(cuMemsetD32Async)
PTDS(cuMemcpy)
PTDS(cuMemcpyHtoD_v2)
PTDS(cuMemcpyDtoH_v2)
PTDS(cuMemcpyDtoD_v2)
PTDS(cuMemsetD8_v2)
PTDS(cuMemsetD32_v2)
