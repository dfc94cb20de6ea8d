/* Small made-up files for the command to work on. */
#ifndef COHORT_TESTS_CLI_SAMPLES_H
#define COHORT_TESTS_CLI_SAMPLES_H

void write_images(const char *folder, int training_rows, int test_rows);
/* The classes are `first_label` and the two after it. */
void write_rows(const char *path, int rows, int first_label);
void write_classifier(const char *keras_path, const char *json_path);

#endif
