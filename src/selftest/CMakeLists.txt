cuwarden_module(selftest
  LINK cuwarden::base cuwarden::gpu deps::cuda
  SOURCES
    check_command.cpp
    check_report.cpp
    compute.cpp
    device.cpp
    driver.cpp
    driver_verdict.cpp
    functional_units.cpp
    images.cpp
    json.cpp
    memory.cpp
    result.cpp
    runner.cpp
    sanitizer_cases.cpp
    sanitizer_worker.cpp
    sensors.cpp
    tensor_reference.cpp
    validation.cpp
    worker.cpp
  HEADERS
    check_command.h
    check_report.h
    compute.h
    device.h
    driver.h
    driver_verdict.h
    functional_units.h
    images.h
    json.h
    kernels/arithmetic.h
    kernels/sweep.h
    kernels/test_parameters.h
    memory.h
    result.h
    runner.h
    sanitizer_cases.h
    sanitizer_worker.h
    sensors.h
    tensor_reference.h
    test_context.h
    validation.h
    worker.h)
# The CPU's reference results must round exactly as the GPU's do.
target_compile_options(cuwarden_selftest PRIVATE -ffp-contract=off -Wno-unknown-pragmas)

# Makes ARCH.ptx, and from it ARCH.fatbin with machine code for the SM versions that follow. images.cpp embeds both.
function(add_kernel_image arch)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${arch})
  list(TRANSFORM ARGN PREPEND -gencode=arch=compute_${arch},code=sm_ OUTPUT_VARIABLE targets)
  nvcc_command(${image}.ptx kernels/kernels.cu -ptx -arch=compute_${arch} -fmad=false)
  add_custom_command(OUTPUT ${image}.fatbin
                     COMMAND ${NVCC} ${NVCC_HOST_OPTIONS} -fatbin ${targets} ${image}.ptx -o ${image}.fatbin
                     DEPENDS ${image}.ptx VERBATIM)
  # As a string, since a compiler cache does not notice a change to a file that the assembler includes.
  foreach(kind ptx fatbin)
    add_custom_command(OUTPUT ${image}_${kind}.cpp
                       COMMAND ${CMAKE_COMMAND} -DINPUT=${image}.${kind} -DNAME=selftest_${kind}_${arch}
                               -DOUTPUT=${image}_${kind}.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
                       DEPENDS ${image}.${kind} embed.cmake VERBATIM)
    target_sources(cuwarden_selftest PRIVATE ${image}_${kind}.cpp)
  endforeach()
endfunction()

add_kernel_image(75 75)
add_kernel_image(80 80)
add_kernel_image(89 89 100 110 120)
add_kernel_image(90a 90a)
