#include "tabular/table/dates.h"

#include "base/error.h"

#include <math.h>
#include <time.h>

const char *const date_order_names[DATE_ORDERS] = {"dmy", "mdy", "ymd"};

date_order date_order_named(const char *name) {
    date_order order = 0;
    while (order < DATE_ORDERS && (!name || strcmp(name, date_order_names[order]) != 0))
        order++;
    return order;
}

static date_value read_value(const table_value *value) {
    element_text room;
    const coh_span text = value_as_text(value, &room);
    return date_read(text.data, text.count);
}

static coh_status note_place(char **first, const table_row *row, int field) {
    element_text room;
    if (!*first)
        *first = memory_format("%s: \"%s\"", table_row_place(row, field, NULL, 0).text,
                               describe_text(value_as_text(&row->values[field], &room)).text);
    return *first ? COH_OK : COH_ERROR_MEMORY;
}

coh_status dates_add(date_stats *self, const table_row *row, int field) {
    const date_value date = read_value(&row->values[field]);
    self->others += !date.is_date;
    if (!date.is_date)
        return COH_OK;
    self->count++;
    for (date_order order = 0; order < DATE_ORDERS; order++) {
        struct date_reading *each = &self->readings[order];
        const double days = date.days[order];
        self->order_matters |= days != date.days[DATE_DMY];
        if (isnan(days)) {
            TRY(note_place(&each->first_misfit, row, field));
            continue;
        }
        if (each->fits++ && days < each->latest)
            TRY(note_place(&each->first_fall, row, field));
        each->least = each->fits > 1 ? fmin(each->least, days) : days;
        each->greatest = each->fits > 1 ? fmax(each->greatest, days) : days;
        each->latest = days;
    }
    if (date.days[DATE_DMY] != date.days[DATE_YMD])
        TRY(note_place(&self->first_short, row, field));
    return date.is_in_doubt ? note_place(&self->first_doubt, row, field) : COH_OK;
}

bool column_holds_dates(const table_column *self) {
    const date_stats *dates = &self->stats.dates;
    /* Numbers such as 20210403 are dates only if all of them can be. */
    return dates->count && dates->others * 9 <= (self->stats.numbers ? 0 : dates->count);
}

coh_status column_date_order(const coh_table *table, int field, date_order usual,
                             date_order *chosen) {
    const date_stats *dates = &table->columns.items[field].stats.dates;
    const struct date_reading *readings = dates->readings;
    *chosen = table->date_order;
    if (*chosen < DATE_ORDERS)
        return readings[*chosen].first_misfit && !table->options.skip_damaged
                   ? coh_fail(COH_ERROR_DATA, "%s is no date in the order %s",
                              readings[*chosen].first_misfit, date_order_names[*chosen])
                   : COH_OK;
    *chosen = usual;
    if (usual < DATE_ORDERS && !readings[usual].first_misfit)
        return COH_OK;
    for (*chosen = 0; *chosen < DATE_ORDERS && readings[*chosen].first_misfit;)
        ++*chosen;
    if (*chosen == DATE_ORDERS)
        return coh_fail(COH_ERROR_DATA,
                        "the dates have day and month in both orders. %s has no day first, and %s "
                        "no month first",
                        readings[DATE_DMY].first_misfit, readings[DATE_MDY].first_misfit);
    const char *doubt =
        *chosen == DATE_DMY && !readings[DATE_MDY].first_misfit ? dates->first_doubt : NULL;
    /* Most dates with a year of two digits can be read from either end. The wrong way takes days
     * for years, and so spreads them wider. */
    const struct date_reading *taken = &readings[*chosen], *by_year = &readings[DATE_YMD];
    if (!doubt && !by_year->first_misfit &&
        by_year->greatest - by_year->least < taken->greatest - taken->least)
        doubt = dates->first_short;
    if (!doubt)
        return COH_OK;
    return coh_fail(COH_ERROR_DATA,
                    "%s can be read in more than one order of day, month and year, and no other "
                    "date settles it; give --date-order dmy, mdy or ymd",
                    doubt);
}

double value_date(const table_value *self, date_format format) {
    const double MOST_DAYS = 1e6;
    if (value_is_missing(self, true))
        return NAN;
    if (!format.per_day)
        return read_value(self).days[format.order];
    const cell_value number = value_number(self, 0);
    const bool is_number = number.kind == CELL_INTEGER || number.kind == CELL_REAL;
    const double days = number.real / format.per_day;
    return is_number && fabs(days) < MOST_DAYS ? days : NAN;
}

static void put_cycle(float *features, double turn) {
    for (int i = 0; i < 4; i++)
        features[i] = (float)(i % 2 ? cos : sin)((i < 2 ? 2 : 4) * M_PI * turn);
}

void date_features(double days, double origin, float features[DATE_FEATURES]) {
    for (int i = 0; i < DATE_FEATURES; i++)
        features[i] = isnan(days) ? NAN : 0;
    struct tm day;
    if (isnan(days) || !gmtime_r(&(time_t){(time_t)floor(days) * 86400}, &day))
        return;
    features[0] = (float)(days - origin);
    put_cycle(features + DATE_YEAR, day.tm_yday / 365.25);
    features[DATE_WEEKDAY + (day.tm_wday + 6) % 7] = 1;
    features[DATE_MONTH_DAY] = (float)day.tm_mday / 31;
    put_cycle(features + DATE_TIME, days - floor(days));
}
