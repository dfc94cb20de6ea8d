cmake_minimum_required(VERSION 3.18)
project(cohort VERSION 0.1.0 DESCRIPTION "Distributed neural-network training for C" LANGUAGES C)

set(is_top_level OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(is_top_level ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

option(COHORT_TESTS "Build the tests, examples and benchmarks" ${is_top_level})
option(COHORT_WERROR "Treat compiler warnings in the library and command as errors" OFF)
option(COHORT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

if(COHORT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
