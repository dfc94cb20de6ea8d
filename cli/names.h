/* Lists of names, and the nearest one to a word that is not among them. */
#ifndef COHORT_CLI_NAMES_H
#define COHORT_CLI_NAMES_H

#include <cohort/core.h>

/* Gives the names in turn from 0, then NULL. */
typedef const char *(*name_list)(int index);

/* -1 if the word is not there. */
int names_find(name_list names, const char *word);
/* NULL if none is near enough to be what was meant. */
const char *names_nearest(name_list names, const char *word);

#endif
