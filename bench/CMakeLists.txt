# Debian's dnnl-config.cmake asks for OpenCL's development files, which the CPU engine never needs.
find_path(DNNL_INCLUDE_DIR dnnl.h)
find_library(DNNL_LIBRARY dnnl)
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY)
  add_executable(bench_kernels kernels.c onednn.c)
  target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src ${DNNL_INCLUDE_DIR})
  target_link_libraries(bench_kernels PRIVATE cohort_internal ${DNNL_LIBRARY})
endif()
