/* The fixed order in which replicas' values are added: neighbours first, ((0 + 1) + (2 + 3)) and so
 * on, with an odd one out carried up to the next level. It depends on the replica count alone, so a
 * process can add up the subtrees that it holds. */
#ifndef COHORT_CPU_REPLICA_TREE_H
#define COHORT_CPU_REPLICA_TREE_H

/* The most partial sums that wait at once, for up to 2^15 replicas. */
enum { REPLICA_TREE_DEPTH = 16 };

/* To sum in that order, push the replicas' values on a stack one by one. This is how many times to
 * replace the top two by their sum after pushing replica `index` of `count`. */
static inline int replica_tree_joins(int index, int count) {
    return index + 1 == count ? __builtin_popcount((unsigned)index)
                              : __builtin_ctz((unsigned)index + 1);
}

#endif
