# The example is compiled under a fictitious path, so that an incident recorded from it names no directory of the build
# machine. A report still finds the source, because a copy is in the program's directory.
configure_file(blur.cu blur.cu COPYONLY)
file(READ blur.cu text)
file(CONFIGURE OUTPUT relocated/blur.cu CONTENT "#line 1 \"/cuwarden/examples/blur.cu\"\n${text}" @ONLY)

nvcc_command(${CMAKE_CURRENT_BINARY_DIR}/blur ${CMAKE_CURRENT_BINARY_DIR}/relocated/blur.cu -g -lineinfo -arch=all-major
             -Xcompiler=-static-libstdc++,-static-libgcc -Xcompiler=-ffile-prefix-map=${PROJECT_SOURCE_DIR}=/cuwarden)
add_custom_target(examples ALL DEPENDS blur)
