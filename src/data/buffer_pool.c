#include "data/buffer_pool.h"

#include "base/memory.h"

#include <pthread.h>

enum { MAX_BLOCKS = 16, SMALLEST = 1 << 16, LARGEST = 1 << 28 };

struct buffer_pool {
    object base;
    pthread_mutex_t lock;
    int count;
    storage *blocks[MAX_BLOCKS];
};

typedef struct loan {
    buffer_pool *pool;
    storage *block;
} loan;

static void destroy(void *pointer) {
    buffer_pool *self = pointer;
    for (int i = 0; i < self->count; i++)
        coh_object_release(self->blocks[i]);
    pthread_mutex_destroy(&self->lock);
}

buffer_pool *buffer_pool_new(void) {
    buffer_pool *self = object_new(sizeof *self, destroy);
    if (self)
        pthread_mutex_init(&self->lock, NULL);
    return self;
}

static void give_back(void *pointer) {
    loan *self = pointer;
    buffer_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    const bool has_room = pool->count < MAX_BLOCKS;
    if (has_room)
        pool->blocks[pool->count++] = self->block;
    pthread_mutex_unlock(&pool->lock);
    if (!has_room)
        coh_object_release(self->block);
    coh_object_release(pool);
    memory_free(self);
}

/* If none fits, one goes, so there are never more blocks than were once in use together. */
static storage *find_block(buffer_pool *self, size_t bytes) {
    pthread_mutex_lock(&self->lock);
    int index = self->count - 1;
    while (index > 0 && self->blocks[index]->bytes != bytes)
        index--;
    storage *block = index >= 0 ? self->blocks[index] : NULL;
    if (block)
        self->blocks[index] = self->blocks[--self->count];
    pthread_mutex_unlock(&self->lock);
    if (block && block->bytes == bytes)
        return block;
    coh_object_release(block);
    return storage_new(bytes);
}

storage *buffer_pool_take(buffer_pool *self, size_t bytes) {
    if (bytes < SMALLEST || bytes > LARGEST)
        return storage_new(bytes);
    storage *block = find_block(self, bytes);
    loan *lent = block ? memory_new(1, sizeof *lent) : NULL;
    if (!lent) {
        coh_object_release(block);
        return NULL;
    }
    *lent = (loan){coh_object_keep(self), block};
    return storage_borrow(block->data, bytes, give_back, lent);
}
