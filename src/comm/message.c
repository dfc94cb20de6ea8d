#include "comm/message.h"

#include "base/memory.h"

#include <string.h>

comm_message *message_new(frame *frames) {
    comm_message *self = memory_new(1, sizeof *self);
    if (!self) {
        frames_free(frames);
        return NULL;
    }
    self->frames = self->current = frames;
    for (const frame *each = frames; each; each = each->next)
        self->left += each->contents.bytes;
    return self;
}

void message_free(comm_message *self) {
    while (self) {
        comm_message *next = self->next;
        frames_free(self->frames);
        memory_free(self);
        self = next;
    }
}

bool message_read(comm_message *self, void *target, size_t bytes) {
    if (bytes > self->left)
        return false;
    self->left -= bytes;
    for (size_t done = 0; done < bytes;) {
        const chunk *contents = &self->current->contents;
        const size_t room = contents->bytes - self->offset;
        const size_t taken = bytes - done < room ? bytes - done : room;
        if (target && taken)
            memcpy((char *)target + done, (const char *)contents->data + self->offset, taken);
        done += taken;
        self->offset += taken;
        if (self->offset == contents->bytes) {
            self->current = self->current->next;
            self->offset = 0;
        }
    }
    return true;
}

void message_read_text(comm_message *self, char *text, size_t size) {
    const size_t length = self->left < size ? self->left : size - 1;
    message_read(self, text, length);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ' && text[i] != '\n')
            text[i] = '?';
    text[length] = '\0';
}

void message_queue_add(message_queue *self, comm_message *item) {
    *(self->first ? &self->last->next : &self->first) = item;
    self->last = item;
}

comm_message *message_queue_take(message_queue *self) {
    comm_message *taken = self->first;
    if (taken) {
        self->first = taken->next;
        taken->next = NULL;
    }
    return taken;
}
