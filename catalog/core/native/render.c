/* Decodes, crops and resizes one image, and writes its pixels into the batch.
 *
 * Only the rows and columns that the crop needs are decoded, a strip at a time. Each strip is
 * resized horizontally while it is still in the CPU cache, so the decoded image is never held
 * whole. A second pass resizes vertically, and writes the output.
 */

#include <setjmp.h>
#include <stdio.h> /* jpeglib.h needs it. */
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include "kernel.h"

/* Older releases crash in jpeg_skip_scanlines, and plain libjpeg lacks it. */
#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000006
#error "The kernel needs libjpeg-turbo 2.0.6 or later."
#endif

/* JPEG's own limit. A strip of a far wider image would take more memory than the image does. */
#define MAX_SIDE 65535

/* The state of `read_row`, which yields the image's rows in order from `Batch.down.low` on. */
typedef struct {
    const Task *task;
    j_decompress_ptr jpeg; /* NULL if the image is already decoded. */
    int channels;          /* 1 or 3. */
    size_t left, width;    /* The columns in each row: at least those that the filter needs. */
    size_t next_row;
} Source;

static size_t padded(size_t size) { return (size + STRIP - 1) / STRIP * STRIP; }

static bool swaps_axes(const Task *task) { return task->orientation > 4; }

/* Where a channel of the image begins in the output, counted in values. */
static size_t first_of(const Batch *batch, const Task *task, int channel) {
    return (size_t)(task->slot * 3 + channel) * batch->height * batch->width;
}

/* Converts `count` 8-bit values of one channel to the output type, and writes them `step` apart. */
static void store(const Batch *batch, const Task *task, int channel, size_t first, size_t step,
                  const uint8_t *restrict levels, size_t count) {
    first += first_of(batch, task, channel);
    if (batch->item_size == 4) {
        const uint32_t *restrict values = (const uint32_t *)batch->levels + 256 * channel;
        uint32_t *restrict output = (uint32_t *)batch->output + first;
#pragma GCC unroll 8
        for (size_t n = 0; n < count; n++) output[n * step] = values[levels[n]];
    } else if (batch->item_size == 2) {
        const uint16_t *restrict values = (const uint16_t *)batch->levels + 256 * channel;
        uint16_t *restrict output = (uint16_t *)batch->output + first;
#pragma GCC unroll 8
        for (size_t n = 0; n < count; n++) output[n * step] = values[levels[n]];
    } else if (step == 1) {
        memcpy(batch->output + first, levels, count);
    } else {
        for (size_t n = 0; n < count; n++) batch->output[first + n * step] = levels[n];
    }
}

/* Reads the next row: as RR..GG..BB.. from a planar image, otherwise with channels interleaved. */
static void read_row(Source *source, uint8_t *row) {
    const Task *task = source->task;
    const uint8_t *pixels = (const uint8_t *)(uintptr_t)task->address;
    size_t first = source->next_row++ * task->width + source->left;
    if (source->jpeg) {
        jpeg_read_scanlines(source->jpeg, &row, 1);
    } else if (task->encoding == INTERLEAVED) {
        memcpy(row, pixels + 3 * first, 3 * source->width);
    } else {
        for (int channel = 0; channel < 3; channel++, pixels += task->height * task->width)
            memcpy(row + channel * source->width, pixels + first, source->width);
    }
}

static bool resize(Batch *batch, Source *source) {
    const Task *task = source->task;
    const Filter *across = &batch->across, *down = &batch->down;
    const Loops *loops = batch->loops;
    size_t rows = down->high - down->low, columns = padded(across->count);
    size_t row_size = padded(source->width * source->channels), plane_size = padded(rows) * columns;

    size_t size = STRIP * (2 * row_size + columns + 1) + source->channels * plane_size;
    if (!reserve(&batch->scratch, size)) return false;
    uint8_t *strip = (uint8_t *)padded((uintptr_t)batch->scratch.data);
    uint8_t *turned = strip + STRIP * row_size;
    uint8_t *blended = turned + STRIP * row_size;
    uint8_t *planes = blended + STRIP * columns;

    /* Transpose each strip, so that `blend`, which mixes rows, can do the horizontal pass too.
     * Transposing also separates the channels. */
    bool is_planar = task->encoding == PLANAR;
    size_t column_step = STRIP * (is_planar ? 1 : source->channels);
    size_t channel_step = STRIP * (is_planar ? source->width : 1);
    const uint8_t *needed = turned + (across->low - source->left) * column_step;
    for (size_t top = 0; top < rows; top += STRIP) {
        for (size_t y = 0; y < STRIP && top + y < rows; y++) read_row(source, strip + y * row_size);
        loops->transpose(strip, STRIP, row_size, turned);
        for (int channel = 0; channel < source->channels; channel++) {
            const uint8_t *own = needed + channel * channel_step;
            loops->blend(across, 0, across->count, own, column_step, STRIP, blended);
            loops->transpose(blended, columns, STRIP, planes + channel * plane_size + top * columns);
        }
    }

    size_t row_step = swaps_axes(task) ? 1 : batch->width;
    size_t step = swaps_axes(task) ? batch->width : 1;
    bool needs_no_store = batch->item_size == 1 && !swaps_axes(task) && columns == row_step;
    for (int channel = 0; channel < 3; channel++) {
        const uint8_t *plane = planes + channel % source->channels * plane_size;
        if (needs_no_store) {
            uint8_t *output = batch->output + first_of(batch, task, channel);
            loops->blend(down, 0, down->count, plane, columns, columns, output);
            continue;
        }
        for (int y = 0; y < down->count; y++) {
            loops->blend(down, y, 1, plane, columns, columns, blended);
            store(batch, task, channel, y * row_step, step, blended, across->count);
        }
    }
    return true;
}

/* EXIF's orientations swap the axes, then reverse the rows, then reverse the columns. */
static bool build_filters(Batch *batch, const Task *task, int reduction) {
    bool swap = swaps_axes(task);
    int turn = task->orientation;
    bool reverse_rows = turn == 3 || turn == 4 || turn == 7 || turn == 8;
    bool reverse_columns = turn == 2 || turn == 3 || turn == 6 || turn == 7;
    Axis rows = {swap ? task->width : task->height, reduction, reverse_rows, false};
    Axis columns = {swap ? task->height : task->width, reduction, reverse_columns, task->flip};
    return build_filter(swap ? &batch->across : &batch->down, task->rows, rows, batch->bicubic) &&
           build_filter(swap ? &batch->down : &batch->across, task->columns, columns,
                        batch->bicubic);
}

/* By how much libjpeg may shrink the image while it decodes. */
static int choose_reduction(const Batch *batch, const Task *task) {
    int factor = 8;
    while (factor > 1 && (task->rows.length < factor * batch->oversampling * task->rows.resized ||
                          task->columns.length < factor * batch->oversampling * task->columns.resized))
        factor /= 2;
    return factor;
}

/* True for 4:4:4, 4:2:2, 4:2:0 and grey. libjpeg's crop and skip have had bugs with the others. */
static bool has_usual_sampling(j_decompress_ptr jpeg) {
    const jpeg_component_info *luma = jpeg->comp_info;
    if (luma->h_samp_factor > 2 || luma->v_samp_factor > luma->h_samp_factor) return false;
    for (int n = 1; n < jpeg->num_components; n++)
        if (luma[n].h_samp_factor != 1 || luma[n].v_samp_factor != 1) return false;
    return true;
}

static void discard_rows(j_decompress_ptr jpeg, JDIMENSION stop, JSAMPARRAY row) {
    while (jpeg->output_scanline < stop) jpeg_read_scanlines(jpeg, row, 1);
}

static bool decode(Batch *batch, const Task *task, j_decompress_ptr jpeg) {
    const uint8_t *data = (const uint8_t *)(uintptr_t)task->address;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, data, task->size);
    jpeg_read_header(jpeg, TRUE);
    /* Require the size that was checked against the pixel limit, before libjpeg allocates. */
    if (jpeg->image_height != task->height || jpeg->image_width != task->width) return false;
    if (jpeg->num_components != 1 && jpeg->num_components != 3) return false;

    int reduction = choose_reduction(batch, task);
    if (!build_filters(batch, task, reduction)) return false;
    jpeg->scale_num = 1;
    jpeg->scale_denom = reduction;
    jpeg->out_color_space = jpeg->num_components == 1 ? JCS_GRAYSCALE : JCS_EXT_RGB;
    jpeg_start_decompress(jpeg);
    if (jpeg->output_width != (task->width + reduction - 1) / reduction) return false;
    if (jpeg->output_height != (task->height + reduction - 1) / reduction) return false;

    JDIMENSION left = 0, width = jpeg->output_width;
    if (has_usual_sampling(jpeg)) {
        /* Chroma is interpolated from neighbouring pixels, so keep a margin beside the crop. */
        const int margin = 4;
        JDIMENSION right = batch->across.high + margin;
        left = batch->across.low > margin ? batch->across.low - margin : 0;
        width = (right < width ? right : width) - left;
        jpeg_crop_scanline(jpeg, &left, &width);
        /* Skip whole rows of blocks only: some libjpeg releases go wrong on a partial skip. */
        int block_rows = jpeg->max_v_samp_factor * DCTSIZE / reduction;
        if (batch->down.low >= block_rows)
            jpeg_skip_scanlines(jpeg, batch->down.low / block_rows * block_rows);
    }
    JSAMPARRAY spare = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 3 * width, 1);
    discard_rows(jpeg, batch->down.low, spare);
    Source source = {task, jpeg, jpeg->output_components, left, width, 0};
    if (!resize(batch, &source)) return false;

    /* A file without an end marker may be truncated, so decode past the crop to find out. */
    if (memcmp(data + task->size - 2, "\xFF\xD9", 2)) discard_rows(jpeg, jpeg->output_height, spare);
    if (jpeg->output_scanline == jpeg->output_height) jpeg_finish_decompress(jpeg);
    return true;
}

static void give_up(j_common_ptr jpeg) { longjmp(*(jmp_buf *)jpeg->client_data, 1); }

/* Aborts on libjpeg's warnings too. Python retries with Pillow, which accepts harmless ones. */
static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0) give_up(jpeg);
}

static bool try_decode(Batch *batch, const Task *task, j_decompress_ptr jpeg) {
    if (setjmp(*(jmp_buf *)jpeg->client_data)) return false;
    return decode(batch, task, jpeg);
}

/* Each image gets a new decoder. A reused one would apply old JPEG tables to a file without any. */
static bool render_jpeg(Batch *batch, const Task *task) {
    jmp_buf escape;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &escape};
    errors.error_exit = give_up;
    errors.emit_message = on_message;
    bool is_done = try_decode(batch, task, &jpeg);
    jpeg_destroy_decompress(&jpeg);
    return is_done;
}

static void mirror(const uint8_t *row, size_t width, uint8_t *output) {
    size_t x = 0;
    for (uint64_t eight; x + 8 <= width; x += 8) {
        memcpy(&eight, row + width - 8 - x, 8);
        eight = __builtin_bswap64(eight);
        memcpy(output + x, &eight, 8);
    }
    for (; x < width; x++) output[x] = row[width - 1 - x];
}

/* Planar pixels that already have the output's size are only flipped and converted. */
static bool copy_planes(Batch *batch, const Task *task) {
    size_t width = task->width, area = task->height * width;
    if (task->flip && !reserve(&batch->scratch, area)) return false;
    for (int channel = 0; channel < 3; channel++) {
        const uint8_t *plane = (const uint8_t *)(uintptr_t)task->address + channel * area;
        if (task->flip) {
            uint8_t *mirrored = batch->scratch.data;
            for (size_t row = 0; row < area; row += width) mirror(plane + row, width, mirrored + row);
            plane = mirrored;
        }
        store(batch, task, channel, 0, 1, plane, area);
    }
    return true;
}

static bool is_identity(Span span, int64_t length) {
    return span.length == length && span.resized == length && span.kept == length;
}

static bool render_pixels(Batch *batch, const Task *task) {
    if (task->orientation != 1 || task->size != 3 * task->height * task->width) return false;
    if (task->encoding == PLANAR && is_identity(task->rows, task->height) &&
        is_identity(task->columns, task->width))
        return copy_planes(batch, task);
    if (!build_filters(batch, task, 1)) return false;
    const Filter *across = &batch->across;
    Source source = {task, NULL, 3, across->low, across->high - across->low, batch->down.low};
    return resize(batch, &source);
}

static bool is_within(int64_t value, int64_t least, int64_t most) {
    return least <= value && value <= most;
}

static bool is_valid(Span span, int64_t length, int64_t kept) {
    return is_within(length, 1, MAX_SIDE) && is_within(span.length, 1, length) &&
           is_within(span.start, 0, length - span.length) && span.kept == kept &&
           is_within(span.resized, kept, INT32_MAX) && is_within(span.offset, 0, span.resized - kept);
}

/* False if the image is damaged or unusual, or memory is short. Its output is then undefined. */
bool render(Batch *batch, const Task *task) {
    bool swap = swaps_axes(task);
    if (!is_within(task->slot, 0, batch->slots - 1) || !is_within(task->orientation, 1, 8) ||
        !is_valid(task->rows, swap ? task->width : task->height, batch->height) ||
        !is_valid(task->columns, swap ? task->height : task->width, batch->width) || task->size < 2)
        return false;
    return task->encoding == JPEG ? render_jpeg(batch, task) : render_pixels(batch, task);
}

void free_batch(Batch *batch) {
    free(batch->across.memory.data);
    free(batch->down.memory.data);
    free(batch->scratch.data);
}
