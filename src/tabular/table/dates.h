/* Columns of dates: how they are written, and the numbers that a model gets for one. */
#ifndef COHORT_TABULAR_TABLE_DATES_H
#define COHORT_TABULAR_TABLE_DATES_H

#include "tabular/table/table.h"

/* "dmy", "mdy" and "ymd". */
extern const char *const date_order_names[DATE_ORDERS];
/* DATE_ORDERS if it is none of those, or NULL. */
date_order date_order_named(const char *name);

/* Adds a row's value, which is no gap, to the column's statistics. */
coh_status dates_add(date_stats *self, const table_row *row, int field);
bool column_holds_dates(const table_column *self);
/* Chooses by the table's option, then by what the dates allow, then by `usual`, which may be
 * DATE_ORDERS for none. Fails if that leaves a date in doubt. */
coh_status column_date_order(const coh_table *table, int field, date_order usual,
                             date_order *chosen);

typedef struct date_format {
    date_order order;
    double per_day; /* for Unix time, the units in a day; 0 for dates that are written out */
} date_format;
/* Days since 1970, or NaN. */
double value_date(const table_value *self, date_format format);

/* The days since `origin`; the year as sine and cosine, and the same for half a year; the weekday
 * from Monday, one-hot; the day of the month over 31; and the day as the year was. */
enum { DATE_YEAR = 1, DATE_WEEKDAY = 5, DATE_MONTH_DAY = 12, DATE_TIME = 13, DATE_FEATURES = 17 };
void date_features(double days, double origin, float features[DATE_FEATURES]);

#endif
