#include "backend/cpu/kernels/onednn.h"

#ifdef COHORT_HAS_ONEDNN
#include <dnnl.h>
#include <omp.h>

bool onednn_suits(isa set, const matmul_problem *problem) {
    const bool thin = problem->n == 1 || (problem->m <= 128 && problem->n <= 64);
    return set != ISA_BASELINE && problem->transpose_a && !problem->transpose_b && thin;
}

bool onednn_multiply(const matmul_problem *problem, int64_t rows, int64_t depth, const float *a,
                     const float *b, float *c) {
    /* Otherwise oneDNN would start threads of its own, and its bits would depend on how many. */
    const int threads = omp_get_max_threads();
    omp_set_num_threads(1);
    const int64_t n = problem->n;
    const dnnl_status_t status =
        dnnl_sgemm('T', 'N', rows, n, depth, 1, a, problem->m, b, n, 0, c, n);
    omp_set_num_threads(threads);
    return status == dnnl_success;
}
#else
bool onednn_suits(isa set, const matmul_problem *problem) {
    (void)set, (void)problem;
    return false;
}

bool onednn_multiply(const matmul_problem *problem, int64_t rows, int64_t depth, const float *a,
                     const float *b, float *c) {
    (void)problem, (void)rows, (void)depth, (void)a, (void)b, (void)c;
    return false;
}
#endif
