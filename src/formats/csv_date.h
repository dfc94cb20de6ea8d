/* Dates and timestamps, in the spellings that tables have them. */
#ifndef COHORT_FORMATS_CSV_DATE_H
#define COHORT_FORMATS_CSV_DATE_H

#include <cohort/core.h>

typedef enum date_order { DATE_DMY, DATE_MDY, DATE_YMD, DATE_ORDERS } date_order;

typedef struct date_value {
    bool is_date;
    bool is_in_doubt; /* as 03/04/2021 is, but not 03.04.2021, where the day usually comes first */
    /* For each order, days since 1970-01-01 with the time of day as their fraction, or NaN. Most
     * spellings give the same for all. A time zone is left aside, since seasons and hours are those
     * of the local clock. */
    double days[DATE_ORDERS];
} date_value;

/* Takes 2021-04-03, 20210403, 3/4/21, 3.4.2021, 3 Apr 2021, "Saturday, April 3rd 2021", 2021-04,
 * "April 2021", 2021-Q2 and the like, each perhaps with a time of day. */
date_value date_read(const char *text, size_t size);

#endif
