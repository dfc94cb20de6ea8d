#include "formats/csv_date.h"

#include <math.h>
#include <string.h>

enum { SHORTEST = 6, LONGEST = 64, MOST_NUMBERS = 3, MOST_DIGITS = 14 };

/* A date's numbers and words, before their order is known. */
typedef struct pieces {
    const char *at, *end;
    int count;
    int64_t numbers[MOST_NUMBERS];
    int digits[MOST_NUMBERS];
    char separator; /* after the first number */
    int month;      /* from 1, if a word gave it */
    bool has_time;
    double seconds;
} pieces;

static bool is_digit(const pieces *self, int ahead) {
    return ahead < self->end - self->at && self->at[ahead] >= '0' && self->at[ahead] <= '9';
}

static bool is_letter(char byte) {
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

/* Takes a mark that a digit follows. */
static bool take_mark(pieces *self, const char *marks) {
    const bool is_there = is_digit(self, 1) && *self->at && strchr(marks, *self->at);
    self->at += is_there;
    return is_there;
}

static int64_t take_number(pieces *self, int *digits) {
    int64_t number = 0;
    for (*digits = 0; is_digit(self, 0); self->at++)
        number = ++*digits > MOST_DIGITS ? number : 10 * number + (*self->at - '0');
    return number;
}

static bool set_time(pieces *self, int64_t hour, int64_t minute, int64_t second) {
    if (self->has_time || hour > 24 || minute > 59 || second > 60)
        return false;
    self->seconds = (double)(3600 * hour + 60 * minute + second);
    return self->has_time = true;
}

static bool take_time(pieces *self, int64_t hour) {
    int digits = 0;
    const int64_t minute = take_number(self, &digits);
    if (!set_time(self, hour, minute, take_mark(self, ":") ? take_number(self, &digits) : 0))
        return false;
    if (take_mark(self, ".,"))
        take_number(self, &digits);
    return true;
}

static bool take_digits(pieces *self) {
    int digits = 0;
    int64_t number = take_number(self, &digits);
    if (digits <= 2 && take_mark(self, ":"))
        return take_time(self, number);
    /* 20210403, and its time as 103000. */
    const bool has_day = self->count == MOST_NUMBERS;
    if ((digits == MOST_DIGITS && !self->count) || (digits == 6 && has_day)) {
        if (!set_time(self, number / 10000 % 100, number / 100 % 100, number % 100))
            return false;
        if (has_day)
            return true;
        number /= 1000000;
        digits = 8;
    }
    if (digits == 8 && !self->count) {
        memcpy(self->numbers, (int64_t[]){number / 10000, number / 100 % 100, number % 100},
               sizeof self->numbers);
        memcpy(self->digits, (int[]){4, 2, 2}, sizeof self->digits);
        self->count = MOST_NUMBERS;
        return number >= 19000000 && number < 21000000;
    }
    if (has_day || digits == 3 || digits > 4)
        return false;
    if (!self->count && self->at < self->end)
        self->separator = *self->at;
    self->numbers[self->count] = number;
    self->digits[self->count++] = digits;
    return true;
}

/* The place, from 1, of the name that the word is the start of; or 0. */
static int find_name(const char *word, size_t shortest, const char *const *names) {
    const size_t size = strlen(word);
    for (int i = 0; names[i]; i++)
        if (shortest ? size >= shortest && strncmp(names[i], word, size) == 0
                     : !strcmp(names[i], word))
            return i + 1;
    return 0;
}

static bool take_word(pieces *self) {
    static const char *const months[] = {"january",  "february", "march",  "april",     "may",
                                         "june",     "july",     "august", "september", "october",
                                         "november", "december", NULL};
    static const char *const days[] = {"monday", "tuesday",  "wednesday", "thursday",
                                       "friday", "saturday", "sunday",    NULL};
    static const char *const fillers[] = {"t", "st", "nd", "rd", "th", "of", "at", NULL};
    char word[LONGEST + 1] = "";
    size_t size = 0;
    while (self->at < self->end && is_letter(*self->at))
        word[size++] = (char)(*self->at++ | 0x20);
    const int month = find_name(word, 3, months);
    const bool is_quarter = strcmp(word, "q") == 0 && is_digit(self, 0) && !is_digit(self, 1);
    if (month || is_quarter) {
        const bool is_first = !self->month;
        self->month = month ? month : 3 * (*self->at++ - '0') - 2;
        return is_first;
    }
    if (self->has_time && (strcmp(word, "am") == 0 || strcmp(word, "pm") == 0)) {
        const double HALF_A_DAY = 43200;
        self->seconds = fmod(self->seconds, HALF_A_DAY) + (*word == 'p' ? HALF_A_DAY : 0);
        return true;
    }
    const bool is_zone = self->has_time && size <= 4 && strchr("tcz", word[size - 1]);
    return is_zone || find_name(word, 3, days) || find_name(word, 0, fillers);
}

static bool take_piece(pieces *self) {
    /* The Chinese, Japanese and Korean signs for year, month and day, and a narrow space. */
    static const char *const signs[] = {"\u5e74", "\u6708", "\u65e5", "\ub144", "\uc6d4",
                                        "\uc77c", "\u202f", "\u00a0", NULL};
    int digits = 0;
    if (is_digit(self, 0))
        return take_digits(self);
    if (is_letter(*self->at))
        return take_word(self);
    if (self->has_time && take_mark(self, "+-")) { /* a zone's offset */
        do
            take_number(self, &digits);
        while (take_mark(self, ":"));
        return true;
    }
    for (const char *const *sign = signs; *self->at & 0x80 && *sign; sign++) {
        const ptrdiff_t size = (ptrdiff_t)strlen(*sign);
        if (size <= self->end - self->at && memcmp(self->at, *sign, size) == 0) {
            self->at += size;
            return true;
        }
    }
    const char mark = *self->at++;
    /* Web servers log 03/Apr/2021:10:30:00. */
    return mark && strchr(self->month ? " /-.,:" : " /-.,", mark);
}

/* NaN if the calendar has no such day. Years of two digits lie from 1969 to 2068, as in POSIX. */
static double day_of(const pieces *self, int year_at, int64_t month, int64_t day) {
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    int64_t year = self->numbers[year_at];
    if (self->digits[year_at] == 2)
        year += year < 69 ? 2000 : 1900;
    if (year < 1000 || year > 2999 || month < 1 || month > 12)
        return NAN;
    const bool leaps = year % 4 == 0 && (year % 100 || year % 400 == 0);
    if (day < 1 || day > before[month] - before[month - 1] + (leaps && month == 2))
        return NAN;
    const int64_t past = year - 1, DAYS_TO_1970 = 719162;
    const int64_t days = 365 * past + past / 4 - past / 100 + past / 400 + before[month - 1] +
                         (leaps && month > 2) + day - 1;
    return (double)(days - DAYS_TO_1970) + self->seconds / 86400;
}

/* For the spellings that have only one reading. */
static double day_of_plain(const pieces *self) {
    const int64_t *n = self->numbers;
    const bool starts_with_year = self->digits[0] == 4;
    if (self->month && self->count == 2)
        return day_of(self, !starts_with_year, self->month, n[starts_with_year]);
    /* Apr-21 is a spreadsheet's April 2021, and 21-Apr its day without a year. */
    const bool ends_with_year = self->digits[0] == 2 && self->end[-3] == '-';
    if (self->month)
        return self->count == 1 && (starts_with_year || ends_with_year)
                   ? day_of(self, 0, self->month, 1)
                   : NAN;
    if (self->count == 3)
        return starts_with_year ? day_of(self, 0, n[1], n[2]) : NAN;
    const bool is_month = self->count == 2 && !strchr("., ", self->separator) &&
                          (starts_with_year || self->digits[1] == 4);
    return is_month ? day_of(self, !starts_with_year, n[starts_with_year], 1) : NAN;
}

date_value date_read(const char *text, size_t size) {
    pieces self = {.at = text, .end = text + size};
    bool is_read = size >= SHORTEST && size <= LONGEST;
    while (is_read && self.at < self.end)
        is_read = take_piece(&self);
    const double plain = is_read ? day_of_plain(&self) : NAN;
    date_value date = {.days = {plain, plain, plain}};
    const int64_t *n = self.numbers;
    if (is_read && !self.month && self.count == 3 && self.digits[0] < 4 && self.separator &&
        strchr("/-.", self.separator)) {
        date.days[DATE_DMY] = day_of(&self, 2, n[1], n[0]);
        date.days[DATE_MDY] = day_of(&self, 2, n[0], n[1]);
        date.days[DATE_YMD] = day_of(&self, 0, n[1], n[2]);
        date.is_in_doubt =
            self.separator != '.' && islessgreater(date.days[DATE_DMY], date.days[DATE_MDY]);
    }
    for (date_order order = 0; order < DATE_ORDERS; order++)
        date.is_date |= !isnan(date.days[order]);
    return date;
}
