/* For *.simd.c files, which are built once per instruction set with SIMD_ISA set to its name. */
#ifndef COHORT_CPU_SIMD_H
#define COHORT_CPU_SIMD_H

#define SIMD_PASTE(name, set) name##_##set
#define SIMD_EXPAND(name, set) SIMD_PASTE(name, set)
/* The name under which this build exports a symbol; isa.h picks among them. */
#define SIMD_NAME(name) SIMD_EXPAND(name, SIMD_ISA)

#endif
