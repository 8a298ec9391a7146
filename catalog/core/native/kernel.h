/* What the kernel's C files share. Only module.c uses Python. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Rows that are resized together. One column of a strip fills an AVX2 register. */
#define STRIP 32

/* read.c: each returns 0 or an errno. */

void request_pages(const uint8_t *data, int64_t size);
int page_in(const uint8_t *data, int64_t size);
int read_file(const char *path, uint8_t *buffer, int64_t capacity, int64_t *size);

/* header.c */

typedef struct {
    int64_t height, width; /* As stored. */
    int64_t orientation;   /* EXIF's 1 to 8. */
    int64_t is_whole;      /* Whether the file ends with JPEG's end marker. */
} Header;

bool read_header(const uint8_t *data, int64_t size, int64_t max_pixels, Header *header);

/* resample.c */

/* One axis of a window in the upright image, as `Span` in image/geometry.py. */
typedef struct {
    int64_t start, length, resized, offset, kept;
} Span;

/* Memory that grows on demand and is reused from image to image. */
typedef struct {
    void *data;
    size_t size;
} Buffer;

/* Which stored pixels each output pixel of one axis is made of, and with which weights. */
typedef struct {
    int count;      /* Output pixels. */
    int low, high;  /* The range of stored pixels that any of them needs. */
    int stride;     /* Room for one output pixel's weights. It is even. */
    int precision;  /* The weights' binary places. */
    int32_t *first; /* For each output pixel: its first stored pixel, counted from `low`, */
    int32_t *taps;  /* how many it needs, */
    int16_t *weights;
    Buffer memory;
} Filter;

typedef struct {
    int64_t length; /* Of the whole axis, before any reduction. */
    int reduction;  /* The decoder shrinks the axis by this factor. */
    bool reversed;  /* The stored axis runs against the upright one. */
    bool flipped;   /* The output runs against the upright axis. */
} Axis;

/* The two inner loops. The AVX2 and the portable versions give the same bits. */
typedef struct {
    /* For each of `count` output pixels from `index` on, mixes the rows `step` bytes apart into
     * a row of `width` bytes, which is a multiple of STRIP. */
    void (*blend)(const Filter *filter, int index, int count, const uint8_t *rows, size_t step,
                  size_t width, uint8_t *output);
    /* Both sides are multiples of STRIP, and both arrays are contiguous. */
    void (*transpose)(const uint8_t *input, size_t rows, size_t columns, uint8_t *output);
} Loops;

bool reserve(Buffer *buffer, size_t size);
bool build_filter(Filter *filter, Span span, Axis axis, bool bicubic);
const Loops *choose_loops(bool allow_simd);

/* render.c */

enum { JPEG, PLANAR, INTERLEAVED };

/* One image. The fields are the rows of the table that image/kernel.py builds. */
typedef struct {
    int64_t slot, address, size, encoding;
    int64_t height, width, orientation;
    int64_t flip;
    Span rows, columns;
} Task;

/* What the images of a batch share. */
typedef struct {
    uint8_t *output; /* [slots, 3, height, width] */
    int64_t slots, height, width;
    const void *levels; /* [3, 256] output values, or NULL for the levels themselves. */
    int item_size;      /* Bytes in an output value: 1 without `levels`, else 2 or 4. */
    bool bicubic;
    int oversampling; /* A reduced decode must leave this many pixels for each output pixel. */
    const Loops *loops;
    Filter across, down; /* Along the stored rows and columns. */
    Buffer scratch;
} Batch;

bool render(Batch *batch, const Task *task);
void free_batch(Batch *batch);
