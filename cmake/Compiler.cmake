set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE)
# Without contraction a fused chain rounds exactly as its ops do one by one.
add_compile_options(-ffp-contract=off -Wall -Wextra)

# Flags that come from a packager or from an enclosing project. Fast math would change results and
# hide NaN, and the static library can hide its internal symbols only in machine code.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
if(CMAKE_C_FLAGS OR NOT is_top_level)
  add_compile_options(-fno-fast-math -fno-lto)
endif()
if(NOT is_top_level AND NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
  add_compile_options($<$<CONFIG:>:-O3>)
endif()

if(COHORT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

# The stricter checks that the library and the command must pass.
function(cohort_strict target)
  target_compile_options(${target} PRIVATE -Wpedantic -Wshadow -Wstrict-prototypes
                         -Wmissing-prototypes -Wformat=2 -Wvla -Wundef
                         $<$<BOOL:${COHORT_WERROR}>:-Werror>)
  # The option macros expand __FILE__, and what is installed must not name the builder's folders.
  target_compile_options(${target} PRIVATE "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
endfunction()
