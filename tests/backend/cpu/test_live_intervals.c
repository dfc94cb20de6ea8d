/* The placing of live intervals, against the plain way to do it. */
#include "backend/cpu/passes/live_intervals.h"
#include "checks.h"

enum { MOST_LIVE_INTERVALS = 60, START = 128 };

static bool collides(const live_interval *earlier, const live_interval *wanted, size_t offset) {
    return earlier->first_step <= wanted->last_step && wanted->first_step <= earlier->last_step &&
           *earlier->offset < offset + wanted->bytes && offset < *earlier->offset + earlier->bytes;
}

static size_t lowest_offset(const live_interval *live_intervals, int index) {
    size_t offset = START;
    for (int i = 0; i < index; i++) {
        if (collides(&live_intervals[i], &live_intervals[index], offset)) {
            offset = *live_intervals[i].offset + live_intervals[i].bytes;
            i = -1;
        }
    }
    return offset;
}

TEST(each_lies_as_low_as_the_larger_ones_allow) {
    for (uint64_t seed = 0; seed < 500; seed++) {
        dice d = {seed, 0};
        const int count = roll(&d, 0, MOST_LIVE_INTERVALS), steps = roll(&d, 1, 70),
                  sizes = roll(&d, 1, 9);
        live_interval live_intervals[MOST_LIVE_INTERVALS];
        size_t offsets[MOST_LIVE_INTERVALS], end = START, highest = START;
        for (int i = 0; i < count; i++) {
            const int first = roll(&d, 0, steps - 1);
            const int last = roll(&d, 0, 1) ? roll(&d, first, steps - 1) : first + roll(&d, 0, 2);
            live_intervals[i] =
                (live_interval){(size_t)64 * roll(&d, 1, sizes), &offsets[i], first, last};
        }
        assert_int_equal(live_intervals_place(live_intervals, (size_t)count, &end), COH_OK);
        for (int i = 0; i < count; i++) {
            assert_true(i == 0 || live_intervals[i].bytes <= live_intervals[i - 1].bytes);
            assert_int_equal(*live_intervals[i].offset, lowest_offset(live_intervals, i));
            if (highest < *live_intervals[i].offset + live_intervals[i].bytes)
                highest = *live_intervals[i].offset + live_intervals[i].bytes;
        }
        assert_int_equal(end, highest);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED(each_lies_as_low_as_the_larger_ones_allow)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
