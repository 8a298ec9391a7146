/* Reads the size and the orientation of an ordinary JPEG.
 *
 * `read_header` succeeds only where image/header.py, and so Pillow, is sure to agree. Python reads
 * the other files, such as those with damaged EXIF, a rotation only in XMP, or RGB-coded colours.
 */

#define _GNU_SOURCE /* For memmem. */

#include <string.h>

#include "kernel.h"

enum { BASELINE = 0xC0, PROGRESSIVE = 0xC2, SCAN = 0xDA, METADATA = 0xE1, ADOBE = 0xEE };
enum { ORIENTATION_TAG = 0x0112, SHORT = 3, ENTRY_SIZE = 12 };
enum { ABSENT = 0, UNCLEAR = -1 };

static uint32_t number(const uint8_t *data, int size, bool big_endian) {
    uint32_t value = 0;
    for (int n = 0; n < size; n++) value = value << 8 | data[big_endian ? n : size - 1 - n];
    return value;
}

/* Whether an EXIF entry's value lies within the data. If not, Pillow ignores all later entries. */
static bool value_fits(const uint8_t *entry, int64_t size, bool big_endian) {
    static const int TYPE_SIZES[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4};
    uint32_t type = number(entry + 2, 2, big_endian);
    if (type >= sizeof TYPE_SIZES / sizeof *TYPE_SIZES) return false;
    int64_t length = (int64_t)TYPE_SIZES[type] * number(entry + 4, 4, big_endian);
    return length <= 4 || number(entry + 8, 4, big_endian) + length <= size;
}

/* The orientation in EXIF's first directory: 1 to 8, ABSENT or UNCLEAR. */
static int exif_orientation(const uint8_t *tiff, int64_t size) {
    if (size < 8) return UNCLEAR;
    bool big_endian = !memcmp(tiff, "MM\0*", 4);
    if (!big_endian && memcmp(tiff, "II*\0", 4)) return UNCLEAR;
    int64_t start = number(tiff + 4, 4, big_endian);
    if (start + 2 > size) return UNCLEAR;
    int64_t stop = start + 2 + ENTRY_SIZE * number(tiff + start, 2, big_endian);
    if (stop > size) return UNCLEAR;

    int orientation = ABSENT;
    for (const uint8_t *entry = tiff + start + 2; entry < tiff + stop; entry += ENTRY_SIZE) {
        if (!orientation && !value_fits(entry, size, big_endian)) return UNCLEAR;
        if (number(entry, 2, big_endian) != ORIENTATION_TAG) continue;
        if (orientation || number(entry + 2, 2, big_endian) != SHORT) return UNCLEAR;
        if (number(entry + 4, 4, big_endian) != 1) return UNCLEAR;
        orientation = number(entry + 8, 2, big_endian);
        if (orientation < 1 || orientation > 8) orientation = 1;
    }
    return orientation;
}

/* Whether XMP text gives an orientation other than 1, as an attribute or as an element. */
static bool xmp_turns(const uint8_t *text, const uint8_t *end) {
    static const char NAME[] = "tiff:Orientation";
    while ((text = memmem(text, end - text, NAME, strlen(NAME)))) {
        text += strlen(NAME);
        int gap = text < end && *text == '>' ? 1 : 2;
        if (gap < end - text && text[gap] >= '2' && text[gap] <= '8') return true;
    }
    return false;
}

bool read_header(const uint8_t *data, int64_t size, int64_t max_pixels, Header *header) {
    if (size < 3 || memcmp(data, "\xFF\xD8\xFF", 3)) return false;
    const uint8_t *frame = NULL;
    int orientation = ABSENT;
    bool has_exif = false, xmp_may_turn = false, is_rgb = false;

    for (int64_t at = 2;;) {
        if (at + 4 > size || data[at] != 0xFF) return false;
        int marker = data[at + 1];
        /* Reject markers without a length field: we would skip bytes that libjpeg parses. */
        if (!(marker >= 0xC0 && marker < 0xD0) && !(marker >= SCAN && marker < 0xFF)) return false;
        const uint8_t *body = data + at + 4;
        int64_t length = (int64_t)number(data + at + 2, 2, true) - 2;
        at += 4 + length;
        if (length < 0 || at > size) return false;

        if (marker == SCAN) {
            if (!length) return false;
            break;
        }
        if (marker >= BASELINE && marker <= PROGRESSIVE) {
            if (frame || length < 9) return false;
            frame = body;
        } else if (marker == METADATA && length >= 6 && !memcmp(body, "Exif\0\0", 6)) {
            orientation = has_exif ? UNCLEAR : exif_orientation(body + 6, length - 6);
            if (orientation == UNCLEAR) return false;
            has_exif = true;
        } else if (marker == METADATA && orientation == ABSENT) {
            xmp_may_turn |= xmp_turns(body, body + length);
        } else if (marker == ADOBE && length >= 12 && !memcmp(body, "Adobe", 5)) {
            is_rgb |= body[11] == 0; /* No colour transform. */
        }
    }
    if (!frame || (orientation == ABSENT && xmp_may_turn)) return false;

    int bits = frame[0], channels = frame[5];
    int64_t height = number(frame + 1, 2, true), width = number(frame + 3, 2, true);
    if (bits != 8 || (channels != 1 && channels != 3)) return false;
    if (channels == 3 && (is_rgb || frame[6] == 'R')) return false;
    if (!height || !width || height * width > max_pixels) return false;
    bool is_whole = !memcmp(data + size - 2, "\xFF\xD9", 2);
    *header = (Header){height, width, orientation ? orientation : 1, is_whole};
    return true;
}
