#include "data/sources/record_index.h"

#include "base/integers.h"
#include "data/permutation.h"
#include "formats/varint.h"

enum { ANCHOR_EVERY = 64, CHUNK_BYTES = 8 << 20 };

/* A whole place. The steps from each place to the next follow it as varints: the offset's, with a
 * low bit that is set if those of the line and the number follow because they are not the usual. */
typedef struct anchor {
    record_place place;
    size_t steps;
} anchor;

typedef struct file_index {
    LIST(anchor) anchors;
    LIST(uint8_t) steps;
    record_place last;
    int64_t count, end; /* of its records, and of those of all files up to here */
} file_index;

static void destroy_index(void *pointer) {
    record_index *self = pointer;
    for (int64_t i = 0; i < self->file_count; i++) {
        memory_free(self->files[i].anchors.items);
        memory_free(self->files[i].steps.items);
    }
    memory_free(self->files);
}

static coh_status add_step(file_index *self, const record_place *place) {
    TRY(LIST_RESERVE(self->steps, self->steps.count + (size_t)3 * VARINT_MAX_BYTES));
    const int64_t lines = place->line - self->last.line, rows = place->number - self->last.number;
    const bool is_unusual = lines != 1 || rows != 1;
    uint8_t *end = varint_write(self->steps.items + self->steps.count,
                                (uint64_t)(place->offset - self->last.offset) << 1 | is_unusual);
    if (is_unusual)
        end = varint_write(varint_write(end, lines), rows);
    self->steps.count = end - self->steps.items;
    return COH_OK;
}

/* Gives COH_END for a record that cannot be read by its place. */
static coh_status add_record(record_index *self, const record *held) {
    const record_format *format = self->source->format;
    record_place place = held->place;
    place.number = place.line;
    if (format->locate ? !format->locate((coh_span){held->bytes, held->size}, &place)
                       : held->is_packed)
        return COH_END;
    place.offset += format->locate ? RECORD_LOCATED : 0;
    file_index *file = &self->files[place.file];
    TRY(file->count++ % ANCHOR_EVERY
            ? add_step(file, &place)
            : LIST_PUSH(file->anchors, (anchor){place, file->steps.count}));
    file->last = place;
    self->bytes += held->size;
    return COH_OK;
}

static coh_status add_records(record_index *self, cursor *walk, row_list *drawn) {
    coh_status status = COH_OK;
    while ((status = cursor_draw(walk, drawn)) == COH_OK) {
        TRY(add_record(self, drawn->items[0].held));
        rows_cut(drawn, 0);
    }
    self->is_usable = true;
    for (int64_t i = 0; i < self->file_count; i++)
        self->files[i].end = self->count += self->files[i].count;
    return status;
}

record_index *record_index_new(const coh_dataset *rows, const record_source *source,
                               cursor_setup setup, uint64_t epoch) {
    record_index *self = object_new(sizeof *self, destroy_index);
    if (!self)
        return NULL;
    self->source = source;
    self->files = memory_new(source->count, sizeof *self->files);
    self->file_count = self->files ? source->count : 0;
    setup.damage = &self->damage;
    cursor *walk = self->files ? cursor_new(rows, &setup) : NULL;
    row_list drawn = {0};
    if (walk)
        cursor_start(walk, epoch);
    const coh_status status = walk ? add_records(self, walk, &drawn) : COH_ERROR_MEMORY;
    rows_free(&drawn);
    cursor_free(walk);
    if (status == COH_END)
        return self;
    coh_object_release(self);
    return NULL;
}

/* Records are numbered in the order of their files. */
static record_place place_of(const file_index *file, int64_t number) {
    number -= file->end - file->count;
    const anchor *start = &file->anchors.items[number / ANCHOR_EVERY];
    record_place place = start->place;
    if (number % ANCHOR_EVERY == 0)
        return place;
    const uint8_t *at = file->steps.items + start->steps,
                  *end = file->steps.items + file->steps.count;
    for (int64_t i = number % ANCHOR_EVERY; i > 0; i--) {
        uint64_t step = 0, lines = 1, rows = 1;
        varint_read(&at, end, &step);
        if (step & 1) {
            varint_read(&at, end, &lines);
            varint_read(&at, end, &rows);
        }
        place.offset += (int64_t)(step >> 1);
        place.line += (int64_t)lines;
        place.number += (int64_t)rows;
    }
    return place;
}

/* The order is cut into chunks, and each is read in the order of the files, which spares seeks and
 * system calls. One record of the next chunk is read for each that is given, so that the work is
 * spread evenly and a prefetcher can hide it. No order depends on the size of a chunk. */

typedef struct wanted {
    int64_t number, slot;
} wanted;

struct record_shuffler {
    const record_index *index;
    permutation order;
    uint64_t pass;
    int64_t planned, room; /* records in all chunks so far, and the most in one */
    row_ref *ready, *next;
    int64_t given, ready_count, loaded, next_count;
    wanted *picks, *sorted; /* of the next chunk */
    int64_t *starts;        /* for sorting them */
    const file_index *file; /* of the latest that was loaded */
    record_fetcher fetcher;
};

void record_shuffler_free(record_shuffler *self) {
    if (!self)
        return;
    for (int64_t i = self->given; i < self->ready_count; i++)
        coh_object_release(self->ready[i].held);
    for (int64_t i = 0; i < self->loaded; i++)
        coh_object_release(self->next[self->sorted[i].slot].held);
    record_fetcher_free(&self->fetcher);
    memory_free(self->ready);
    memory_free(self->next);
    memory_free(self->picks);
    memory_free(self->sorted);
    memory_free(self->starts);
    memory_free(self);
}

/* The numbers are spread evenly, so a bucket sort takes linear time. */
static void sort_picks(record_shuffler *self) {
    const int64_t count = self->next_count, width = self->index->count / max64(count, 1) + 1;
    for (int64_t i = 0; i <= count; i++)
        self->starts[i] = 0;
    for (int64_t i = 0; i < count; i++)
        self->starts[self->picks[i].number / width + 1]++;
    for (int64_t i = 0; i < count; i++)
        self->starts[i + 1] += self->starts[i];
    for (int64_t i = 0; i < count; i++)
        self->sorted[self->starts[self->picks[i].number / width]++] = self->picks[i];
    for (int64_t i = 1; i < count; i++) {
        const wanted moved = self->sorted[i];
        int64_t at = i;
        for (; at > 0 && self->sorted[at - 1].number > moved.number; at--)
            self->sorted[at] = self->sorted[at - 1];
        self->sorted[at] = moved;
    }
}

static void plan_chunk(record_shuffler *self) {
    self->next_count = min64(self->room, self->index->count - self->planned);
    for (int64_t i = 0; i < self->next_count; i++)
        self->picks[i] = (wanted){permutation_at(&self->order, self->planned++), i};
    sort_picks(self);
    self->loaded = 0;
    self->file = self->index->files;
}

record_shuffler *record_shuffler_new(const record_index *index, uint64_t key, int64_t first,
                                     uint64_t pass) {
    record_shuffler *self = memory_new(1, sizeof *self);
    if (!self)
        return NULL;
    const int64_t each = RECORD_OVERHEAD + index->bytes / max64(index->count, 1);
    *self = (record_shuffler){index,
                              permutation_new(key, index->count),
                              pass,
                              min64(first, index->count),
                              min64(CHUNK_BYTES / each + 1, index->count),
                              .fetcher = {.source = index->source}};
    self->ready = memory_new(self->room, sizeof *self->ready);
    self->next = memory_new(self->room, sizeof *self->next);
    self->picks = memory_new(self->room, sizeof *self->picks);
    self->sorted = memory_new(self->room, sizeof *self->sorted);
    self->starts = memory_new(self->room + 1, sizeof *self->starts);
    if (!self->ready || !self->next || !self->picks || !self->sorted || !self->starts) {
        record_shuffler_free(self);
        return NULL;
    }
    plan_chunk(self);
    return self;
}

static coh_status load_one(record_shuffler *self) {
    const wanted pick = self->sorted[self->loaded];
    while (pick.number >= self->file->end)
        self->file++;
    const record_place place = place_of(self->file, pick.number);
    coh_span bytes = {0};
    TRY(record_fetch(&self->fetcher, &place, &bytes));
    self->next[pick.slot] = record_row(&place, bytes, false, self->pass);
    if (!self->next[pick.slot].held)
        return COH_ERROR_MEMORY;
    return ++self->loaded < self->next_count ? COH_OK : record_fetcher_pause(&self->fetcher);
}

coh_status record_shuffler_draw(record_shuffler *self, row_list *rows) {
    if (self->given == self->ready_count) {
        if (!self->next_count)
            return COH_END;
        while (self->loaded < self->next_count)
            TRY(load_one(self));
        row_ref *spare = self->ready;
        self->ready = self->next;
        self->next = spare;
        self->ready_count = self->next_count;
        self->given = 0;
        plan_chunk(self);
    }
    if (self->loaded < self->next_count)
        TRY(load_one(self));
    return rows_push(rows, self->ready[self->given++]);
}
