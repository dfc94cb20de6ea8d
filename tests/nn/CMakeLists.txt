target_compile_definitions(nn_traced PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
