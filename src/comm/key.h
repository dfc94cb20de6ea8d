/* The secret that the tasks of a cluster share. */
#ifndef COHORT_COMM_KEY_H
#define COHORT_COMM_KEY_H

#include "comm/socket.h"

/* From hexadecimal digits. An error names `source`, and never shows the text. */
coh_status key_parse(const char *text, const char *source, uint8_t key[KEY_BYTES]);
/* The key of this user's loopback clusters. The first task that needs it makes its file. */
coh_status key_of_user(uint8_t key[KEY_BYTES]);

#endif
