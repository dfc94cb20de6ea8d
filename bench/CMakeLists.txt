# oneDNN is a peer only. Debian's CMake package for it would ask for OpenCL's development files.
find_path(DNNL_INCLUDE_DIR dnnl.h)
find_library(DNNL_LIBRARY dnnl)
find_package(OpenMP QUIET)
if(DNNL_INCLUDE_DIR AND DNNL_LIBRARY AND OpenMP_C_FOUND)
  add_executable(bench_kernels kernels.c onednn.c)
  target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src ${DNNL_INCLUDE_DIR})
  target_link_libraries(bench_kernels PRIVATE cohort_internal ${DNNL_LIBRARY} OpenMP::OpenMP_C)
endif()

add_executable(bench_input input.c)
target_link_libraries(bench_input PRIVATE cohort::cohort)

add_executable(bench_images images.c)
target_link_libraries(bench_images PRIVATE cohort_internal)

add_executable(bench_checkpoints checkpoints.c)
target_link_libraries(bench_checkpoints PRIVATE cohort_internal)

add_executable(bench_embeddings embeddings.c)
target_link_libraries(bench_embeddings PRIVATE cohort::cohort)

add_executable(bench_growth growth.c)
target_link_libraries(bench_growth PRIVATE cohort::cohort)
