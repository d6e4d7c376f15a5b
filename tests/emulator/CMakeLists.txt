file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/nvrtc.cpp$")
add_library(ingot_emulator MODULE ${sources})
target_link_libraries(ingot_emulator PRIVATE ingot_fake_driver)
# A warp's lanes become the host's vectors, whatever the build's type. Nothing may change a result's rounding.
target_compile_options(ingot_emulator PRIVATE -O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_link_options(ingot_emulator PRIVATE LINKER:-Bsymbolic-functions)

add_library(ingot_emulator_nvrtc MODULE nvrtc.cpp)
target_link_libraries(ingot_emulator_nvrtc PRIVATE ingot_cuda_headers ${CMAKE_DL_LIBS})

function(ingot_emulated_test name target)
  add_test(NAME "emulated ${target}: ${name}" COMMAND ingot_gpu_tests --emulate ${target} ${ARGN})
  set_tests_properties("emulated ${target}: ${name}" PROPERTIES LABELS emulator TIMEOUT 900 SKIP_RETURN_CODE 77)
endfunction()

foreach(target sm_90a sm_100a sm_103a sm_107a sm_100f)
  ingot_emulated_test("every program" ${target})
endforeach()

# The rest of the suite, on one target. Tests tagged [hardware] need a GPU's speed or memory.
set(rest "~[proof]~[large]~[hardware]")
ingot_emulated_test("the emulator's own checks" sm_100a "[emulator]~[sized]")
ingot_emulated_test("sampling" sm_100a "${rest}[sampling]")
ingot_emulated_test("the all-reduce" sm_100a "${rest}[ranks]")
ingot_emulated_test("batch invariance" sm_100a "R8: a batch-invariant*")
ingot_emulated_test("the other operators" sm_100a "${rest}~[emulator]~[sampling]~[ranks]")

# Bounds that depend on the target or on the number of SMs.
set(targets sm_100a sm_103a sm_107a)
set(sm_counts 148 160 212)
foreach(target sms IN ZIP_LISTS targets sm_counts)
  ingot_emulated_test("bounds" ${target} "[sized]")
  set_tests_properties("emulated ${target}: bounds" PROPERTIES ENVIRONMENT INGOT_FAKE_SMS=${sms})
endforeach()
