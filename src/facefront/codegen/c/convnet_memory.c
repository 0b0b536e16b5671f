/* Dividing up the workspace, and writing loops in a form that compilers vectorize. */

#define ALIGNMENT 32 /* bytes */

#ifdef __cplusplus
#define RESTRICT __restrict
#else
#define RESTRICT restrict
#endif

/* At -O2, GCC vectorizes a loop only if it can tell that the count is a multiple of the vector's
 * length. So most loops here run to the end of a chunk, and their buffers leave room for that. */
#define WHOLE_CHUNKS(count) (((count) + CHUNK - 1) & ~(size_t)(CHUNK - 1))

/* For the caller's pixels, which must not be overrun: the whole chunks, and then the rest. */
#define FOR_EACH(k, count, statement)                        \
    do {                                                     \
        size_t k, chunked = (count) & ~(size_t)(CHUNK - 1);  \
        for (k = 0; k < chunked; k++)                        \
            statement;                                       \
        for (k = chunked; k < (count); k++)                  \
            statement;                                       \
    } while (0)

typedef struct {
    uint8_t *start; /* null to count the bytes only */
    size_t used;
} arena;

static void *allocate(arena *memory, size_t bytes)
{
    size_t offset = memory->used;
    memory->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return memory->start ? memory->start + offset : NULL;
}

static size_t larger_size(size_t a, size_t b) { return a > b ? a : b; }
static double smaller(double a, double b) { return a < b ? a : b; }
static double larger(double a, double b) { return a > b ? a : b; }
