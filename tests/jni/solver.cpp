#include <cuda.h>
#include <jni.h>

#include <csignal>
#include <string>

extern "C" {

JNIEXPORT jstring JNICALL Java_demo_Solver_getSignalHandlers(JNIEnv* java, jclass /*solver*/) {
  std::string handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    handlers += std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler)) + " ";
  }
  return java->NewStringUTF(handlers.c_str());
}

JNIEXPORT jint JNICALL Java_demo_Solver_launchKernel(JNIEnv* java, jclass /*solver*/, jstring name, jint value) {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuModuleLoadData(&module, "the fake driver has its kernels built in");
  const char* characters = java->GetStringUTFChars(name, nullptr);
  cuModuleGetFunction(&kernel, module, characters);
  java->ReleaseStringUTFChars(name, characters);
  void* arguments[] = {&value};
  cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr);
  return cuCtxSynchronize();
}
}
