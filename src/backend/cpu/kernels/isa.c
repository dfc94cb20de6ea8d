#include "backend/cpu/kernels/isa.h"

#include <stdlib.h>
#include <string.h>

#if __FINITE_MATH_ONLY__
#error "cohort must see NaN and infinity: build it without -Ofast and -ffast-math"
#endif

bool isa_is_supported(isa set) {
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (set == ISA_AVX2)
        return avx2;
    if (set == ISA_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
    return set == ISA_BASELINE;
}

/* The value of COHORT_ISA that makes a CPU with bfloat16 instructions compute as one without. */
#define WITHOUT_BF16 "avx512-no-bf16"

static bool bf16_is_turned_off(void) {
    const char *forced = getenv("COHORT_ISA");
    return forced && strcmp(forced, WITHOUT_BF16) == 0;
}

bool isa_has_bf16(isa set) {
#ifdef __x86_64__
    return set == ISA_AVX512 && __builtin_cpu_supports("avx512bf16") && !bf16_is_turned_off();
#else
    (void)set;
    return false;
#endif
}

const char *isa_name(isa set) {
    static const char *const names[ISA_COUNT] = {"baseline", "avx2", "avx512"};
    return names[set];
}

coh_status isa_choose(isa *set) {
    const char *forced = bf16_is_turned_off() ? isa_name(ISA_AVX512) : getenv("COHORT_ISA");
    for (int candidate = ISA_COUNT - 1; candidate >= 0; candidate--) {
        *set = (isa)candidate;
        if (isa_is_supported(*set) && (!forced || !*forced || strcmp(forced, isa_name(*set)) == 0))
            return COH_OK;
    }
    return coh_fail(COH_ERROR_UNSUPPORTED, "COHORT_ISA is '%s', but this CPU runs baseline%s%s",
                    forced, isa_is_supported(ISA_AVX2) ? ", avx2" : "",
                    isa_is_supported(ISA_AVX512) ? ", avx512, " WITHOUT_BF16 : "");
}

const char *coh_instruction_set(void) {
    isa set = ISA_BASELINE;
    return isa_choose(&set) == COH_OK ? isa_name(set) : NULL;
}
