/* Brings encoded images into memory. Callers retry and explain failures in Python. */

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

#define POPULATE_READ 22 /* Linux 5.14 and later. Older headers lack the name. */

static int advise(const uint8_t *data, int64_t size, int advice) {
    uintptr_t slack = (uintptr_t)data % (uintptr_t)getpagesize();
    return madvise((void *)((uintptr_t)data - slack), size + slack, advice) ? errno : 0;
}

/* Starts reading just these mapped pages. A page fault would also read many nearby pages. */
void request_pages(const uint8_t *data, int64_t size) {
    if (size > 0) advise(data, size, MADV_WILLNEED);
}

/* Loads mapped pages. A failed read returns an errno, whereas a page fault would raise SIGBUS. */
int page_in(const uint8_t *data, int64_t size) {
    if (size <= 0) return 0;
    int error = advise(data, size, POPULATE_READ);
    if (error != EINVAL) return error;
    /* This system lacks POPULATE_READ, so touch each page now, while the GIL is not held. */
    for (int64_t at = 0; at < size; at += getpagesize()) (void)((volatile const uint8_t *)data)[at];
    return 0;
}

static int read_open_file(int file, uint8_t *buffer, int64_t capacity, int64_t *size) {
    struct stat status;
    if (fstat(file, &status)) return errno;
    if (!S_ISREG(status.st_mode) || !status.st_size) return EINVAL; /* Its size is unknown. */
    if (status.st_size > capacity) return EFBIG;
    for (*size = 0; *size < status.st_size;) {
        ssize_t count = read(file, buffer + *size, status.st_size - *size);
        if (count <= 0) return count ? errno : EIO;
        *size += count;
    }
    return 0;
}

/* Reads a whole regular file. EFBIG means that it does not fit the buffer. */
int read_file(const char *path, uint8_t *buffer, int64_t capacity, int64_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return errno;
    int error = read_open_file(file, buffer, capacity, size);
    close(file);
    return error;
}
