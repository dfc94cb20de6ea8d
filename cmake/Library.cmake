file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
set(simd_sources ${sources})
list(FILTER simd_sources INCLUDE REGEX "\\.simd\\.c$")
list(FILTER sources EXCLUDE REGEX "\\.simd\\.c$")

if(NOT cohort_has_mpi)
  list(FILTER sources EXCLUDE REGEX "/comm/mpi/(library|transport)\\.c$")
endif()

set_source_files_properties(src/base/library.c PROPERTIES
                            INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

if(NOT cohort_has_images)
  list(FILTER sources EXCLUDE REGEX "/formats/image_(jpeg|png)\\.c$")
endif()
foreach(codec webp stb)
  if(cohort_has_${codec})
    string(TOUPPER COHORT_HAS_${codec} macro)
    set_property(SOURCE src/formats/image.c APPEND PROPERTY COMPILE_DEFINITIONS ${macro})
  else()
    list(FILTER sources EXCLUDE REGEX "/formats/image_${codec}\\.c$")
  endif()
endforeach()

if(cohort_has_zeromq)
  set_source_files_properties(src/comm/socket_absent.c PROPERTIES
                              COMPILE_DEFINITIONS COHORT_HAS_ZEROMQ)
else()
  list(FILTER sources EXCLUDE REGEX "/src/comm/zeromq/[^/]*$")
endif()

set(plugin_sources ${sources})
list(FILTER plugin_sources INCLUDE REGEX "/src/backend/pjrt/plugin/[^/]*$")
list(REMOVE_ITEM sources ${plugin_sources})
if(cohort_has_pjrt)
  list(FILTER sources EXCLUDE REGEX "/pjrt/absent\\.c$")
endif()

set(objects)
function(cohort_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE include src)
  target_link_libraries(${target} PRIVATE cohort_dependencies)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  cohort_strict(${target})
  set(objects ${objects} $<TARGET_OBJECTS:${target}> PARENT_SCOPE)
endfunction()

cohort_objects(cohort_portable ${sources})

if(cohort_has_pjrt)
  cohort_objects(cohort_plugin ${plugin_sources})
  target_include_directories(cohort_plugin SYSTEM PRIVATE "${xla_cpu_dir}/include")
  target_compile_definitions(cohort_plugin PRIVATE CACHED_PACKAGES="${cached_packages}"
                             $<$<BOOL:${COHORT_SANITIZE}>:COHORT_SANITIZE>)
endif()

# Each *.simd.c file is built once per instruction set; see src/backend/cpu/kernels/simd.h.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
endif()
set(avx2_flags -mavx2 -mfma)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                 -mprefer-vector-width=512)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # On Arm, gcc's early scheduling moves loads up until the tile kernel's sums spill.
  set(baseline_flags -fno-schedule-insns)
endif()
if(simd_sources)
  foreach(isa IN LISTS instruction_sets)
    cohort_objects(cohort_${isa} ${simd_sources})
    target_compile_definitions(cohort_${isa} PRIVATE SIMD_ISA=${isa})
    # The two -fno flags change no value. They let sqrt and comparisons vectorize.
    target_compile_options(cohort_${isa} PRIVATE ${${isa}_flags} -fno-math-errno
                           -fno-trapping-math)
  endforeach()
endif()

add_library(cohort SHARED ${objects})
add_library(cohort::cohort ALIAS cohort)
target_include_directories(cohort INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(cohort PRIVATE cohort_dependencies)
# Helper threads and thread-exit handlers run its code, so dlclose must leave it in place.
target_link_options(cohort PRIVATE LINKER:-z,nodelete)
set_target_properties(cohort PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR})

# The same code with its internal symbols in reach: for the tests, and for a command that is one
# file.
add_library(cohort_internal STATIC ${objects})
target_include_directories(cohort_internal PUBLIC include)
target_link_libraries(cohort_internal PUBLIC cohort_dependencies)
