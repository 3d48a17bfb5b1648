#include "diagnose/queries/frames.h"

#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

class UserFrames : public IncidentBuilder {
 protected:
  std::vector<std::string> format_user_frames(const std::vector<incident::HostFrame>& frames) {
    std::vector<std::string> labels;
    for (const Frame& frame : get_user_frames({incident, get_process()}, add_stack(frames), "blur"))
      labels.push_back(format_frame_label(frame) +
                       std::string(frame.language ? get_enum_name(kLanguageNames, *frame.language) : ""));
    return labels;
  }
};

TEST_F(UserFrames, OmitsStaticRuntimeAndLaunchStubs) {
  EXPECT_THAT(
      format_user_frames({make_native_frame(""), make_native_frame("libcudart_static_4d8b"),
                          make_native_frame("cudaLaunchKernel"), make_native_frame("__device_stub__Z4blurPf", 13),
                          make_native_frame("img::blur<float>", 41), make_native_frame("step", 88),
                          make_native_frame("main", 99), make_native_frame("", 0, "/lib/libc.so.6"),
                          make_native_frame("_start")}),
      ElementsAre("step() app.cu:88", "main() app.cu:99"));
}

TEST_F(UserFrames, StartsAtUserPythonFrame) {
  EXPECT_THAT(
      format_user_frames({make_native_frame("at::native::add", 0, "/v/site-packages/torch/lib/libtorch_cuda.so"),
                          make_native_frame("_PyEval", 9, "/usr/bin/python3.12"),
                          make_python_frame("forward", "/v/site-packages/torch/nn/linear.py", 5),
                          make_python_frame("<module>", "/u/train.py", 12)}),
      ElementsAre("<module> train.py:12python"));
}

TEST_F(UserFrames, DetectsJavaNativeMethod) {
  EXPECT_THAT(format_user_frames({make_native_frame("run.part.0"), make_native_frame("demo.Blur.apply"),
                                  make_native_frame("JavaCalls::call", 0, "/jdk/libjvm.so")}),
              ElementsAre("run.part.0() app+0x1000", "demo.Blur.apply() app+0x1000java"));
}

}  // namespace
}  // namespace cuwarden::diagnose
