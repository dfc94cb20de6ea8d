#include "formats/csv_cell.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NUMBER = 400, GROUP = 3, EXACT_DIGITS = 15 };

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

/* Whatever the locale. */
static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool is_word(const char *text, size_t size, const char *word) {
    size_t i = 0;
    while (i < size && word[i] && lower(text[i]) == word[i])
        i++;
    return i == size && !word[i];
}

static bool is_one_of(const char *text, size_t size, const char *const *words) {
    for (; *words; words++)
        if (is_word(text, size, *words))
            return true;
    return false;
}

/* The length of the one of `marks` that the text starts with, or 0. */
static size_t starts_with(const char *text, const char *end, const char *const *marks) {
    for (; *marks; marks++) {
        const size_t length = strlen(*marks);
        if (length <= (size_t)(end - text) && memcmp(text, *marks, length) == 0)
            return length;
    }
    return 0;
}

bool cell_is_missing_text(const char *text, size_t size) {
    static const char *const words[] = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", NULL};
    return is_one_of(text, size, words);
}

size_t cell_trim(const char **text, size_t size) {
    /* The last two are the end of a DOS file, and the start of a file that was joined on. */
    static const char *const blanks[] = {" ", "\t", "\u00a0", "\u200b", "\x1a", "\ufeff", NULL};
    const char *start = *text, *end = start + size;
    if (size && (signed char)start[0] > ' ' && (signed char)end[-1] > ' ')
        return size;
    for (size_t length; (length = starts_with(start, end, blanks));)
        start += length;
    for (ptrdiff_t length = 1; length <= 3 && length <= end - start; length++) {
        if (starts_with(end - length, end, blanks) == (size_t)length) {
            end -= length;
            length = 0;
        }
    }
    *text = start;
    return end - start;
}

/* A number on its way to C's spelling. */
typedef struct spelling {
    const char *at, *end;
    char text[LONGEST_NUMBER + 1];
    size_t size;
} spelling;

static size_t copy_digits(spelling *self) {
    const char *start = self->at;
    while (self->at < self->end && is_digit(*self->at))
        self->text[self->size++] = *self->at++;
    return self->at - start;
}

static void copy_sign(spelling *self) {
    static const char *const signs[] = {"+", "-", "\u2212", NULL};
    const size_t length = starts_with(self->at, self->end, signs);
    if (length && *self->at != '+')
        self->text[self->size++] = '-';
    self->at += length;
}

/* Gives the count of digits before the decimal mark, or -1 if their groups are wrong. */
static int copy_whole_part(spelling *self, char point) {
    const char *const marks[] = {point == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", NULL};
    const char *start = self->at;
    const size_t first = copy_digits(self);
    int digits = (int)first;
    for (size_t length; (length = starts_with(self->at, self->end, marks)); digits += GROUP) {
        self->at += length;
        if (first < 1 || first > GROUP || *start == '0' || copy_digits(self) != GROUP)
            return -1;
    }
    return digits;
}

static cell_value read_number(const char *text, size_t size, char point) {
    const cell_value no_number = {.kind = CELL_TEXT};
    spelling self;
    self.at = text, self.end = text + size, self.size = 0;
    copy_sign(&self);
    int digits = size <= LONGEST_NUMBER ? copy_whole_part(&self, point) : -1;
    if (digits < 0)
        return no_number;
    const bool is_whole = self.at == self.end;
    if (self.at < self.end && *self.at == point) {
        self.text[self.size++] = '.';
        self.at++;
        digits += (int)copy_digits(&self);
    }
    if (self.at < self.end && lower(*self.at) == 'e') {
        self.text[self.size++] = *self.at++;
        copy_sign(&self);
        digits = copy_digits(&self) ? digits : 0;
    }
    if (!digits || self.at != self.end)
        return no_number;
    self.text[self.size] = '\0';
    errno = 0;
    const int64_t integer = is_whole ? strtoll(self.text, NULL, 10) : 0;
    if (is_whole && !errno)
        return (cell_value){CELL_INTEGER, integer, (double)integer};
    return (cell_value){CELL_REAL, 0, text_to_double(self.text)};
}

/* Most cells are a few digits and a point. Both terms of the quotient are exact, so it rounds as
 * strtod would. */
static bool read_plain(const char *text, size_t size, decimal_mark mark, cell_value *value) {
    if (size > EXACT_DIGITS)
        return false;
    const bool takes_point = mark == DECIMAL_POINT || mark == DECIMAL_LIKELY_POINT;
    const bool is_negative = size && *text == '-';
    int64_t digits = 0, scale = 0;
    size_t at = is_negative;
    for (; at < size; at++) {
        if (is_digit(text[at])) {
            digits = 10 * digits + (text[at] - '0');
            scale *= 10;
        } else if (text[at] == '.' && takes_point && !scale) {
            scale = 1;
        } else {
            return false;
        }
    }
    const double real = scale ? (double)digits / (double)scale : (double)digits;
    *value = (cell_value){scale ? CELL_REAL : CELL_INTEGER, is_negative ? -digits : digits,
                          is_negative ? -real : real};
    return size && is_digit(text[size - 1]);
}

static cell_value read_word(const char *text, size_t size) {
    static const char *const gaps[] = {"none",    "-",     ".",     "#div/0!",
                                       "#value!", "#num!", "#ref!", NULL};
    if (cell_is_missing_text(text, size) || is_one_of(text, size, gaps))
        return (cell_value){.kind = CELL_MISSING};
    const bool is_true = is_word(text, size, "true");
    if (is_true || is_word(text, size, "false"))
        return (cell_value){CELL_INTEGER, is_true, is_true};
    return (cell_value){.kind = CELL_TEXT};
}

/* Full-width forms become ASCII, and the accountant's (5) and 5- become -5. Gives the new size, or
 * 0 if the cell is in none of these forms. */
static size_t respell(const char *text, size_t size, char *plain) {
    if (size < 2 || size > LONGEST_NUMBER)
        return 0;
    const bool has_brackets = *text == '(' && text[size - 1] == ')';
    const bool is_negative = has_brackets || text[size - 1] == '-';
    const char *end = text + size - is_negative;
    size_t used = 0;
    if (is_negative)
        plain[used++] = '-';
    else if (!memchr(text, '\xef', size))
        return 0;
    for (text += has_brackets; text < end; text++) {
        const bool is_wide = end - text >= 3 && memcmp(text, "\xef\xbc", 2) == 0;
        text += is_wide ? 2 : 0;
        plain[used++] = (char)(is_wide ? (unsigned char)*text - 0x60 : *text);
    }
    return used;
}

static cell_value read_with_marks(const char *text, size_t size, decimal_mark mark) {
    cell_value value = read_number(text, size, mark == DECIMAL_COMMA ? ',' : '.');
    if (mark == DECIMAL_UNKNOWN || mark == DECIMAL_LIKELY_POINT) {
        const cell_value other = read_number(text, size, ',');
        const bool is_trusted = mark == DECIMAL_LIKELY_POINT && !memchr(text, ',', size);
        if (value.kind == CELL_TEXT)
            value = other;
        else if (other.kind != CELL_TEXT && other.real != value.real && !is_trusted)
            value.kind = CELL_AMBIGUOUS;
    }
    return value;
}

cell_value cell_read(const char *text, size_t size, decimal_mark mark) {
    cell_value value;
    if (read_plain(text, size, mark, &value))
        return value;
    char plain[LONGEST_NUMBER];
    const size_t respelled = respell(text, size, plain);
    value = respelled ? read_with_marks(plain, respelled, mark) : read_with_marks(text, size, mark);
    return value.kind == CELL_TEXT ? read_word(text, size) : value;
}

const char *const cell_units[] = {"$", "\u00a3", "\u00a5", "\u20ac", "\u20b9", "\u20a9", "%", NULL};

size_t cell_drop_unit(const char *text, size_t size, decimal_mark mark, const char *unit,
                      char *number) {
    const char *before = text, *after = strstr(text, unit);
    if (!after)
        return 0;
    const size_t head = cell_trim(&before, after - text);
    after += strlen(unit);
    const size_t tail = cell_trim(&after, text + size - after);
    memcpy(number, before, head);
    memcpy(number + head, after, tail);
    number[head + tail] = '\0';
    /* Digits on one side of it only: 1$50 is not 150. */
    if ((strcspn(number, "0123456789") < head) == (strpbrk(number + head, "0123456789") != NULL))
        return 0;
    return cell_read(number, head + tail, mark).kind == CELL_TEXT ? 0 : head + tail;
}

const char *cell_unit(const char *text, size_t size, decimal_mark mark) {
    char number[LONGEST_NUMBER];
    for (const char *const *unit = cell_units; *unit && size <= sizeof number; unit++)
        if (cell_drop_unit(text, size, mark, *unit, number))
            return *unit;
    return NULL;
}
