/* An image at every scale, each level four fifths of the one before. */

#define MAX_LEVELS 96 /* enough for any side that an int can hold */

typedef struct {
    const uint8_t *pixels;
    int width, height;
    ptrdiff_t stride;
    double scale; /* the image's pixels to one of this level */
} plane;

/* Returns the pixel at (x, y), or the nearest edge pixel for a point outside the level. */
static int pixel_at(const plane *level, int x, int y)
{
    x = x < 0 ? 0 : x < level->width ? x : level->width - 1;
    y = y < 0 ? 0 : y < level->height ? y : level->height - 1;
    return level->pixels[y * level->stride + x];
}

/* Counts the windows along a side: one at every second pixel, and some past each end. */
static int count_windows(int side, int window) { return (side - window) / 2 + 1 + 2 * OVERHANG; }

/* Shrinks a size by one level, and says whether that still holds a window. */
static int shrink_size(int *width, int *height)
{
    *width = (int)((int64_t)*width * 4 / 5);
    *height = (int)((int64_t)*height * 4 / 5);
    return *width >= WINDOW_WIDTH && *height >= WINDOW_HEIGHT;
}

static size_t pyramid_bytes(int width, int height)
{
    size_t bytes = 0;
    while (shrink_size(&width, &height))
        bytes += (size_t)width * (size_t)height;
    return bytes;
}

/* Five pixels become four: the k-th of them mixes pixels k and k + 1, as 7:1, 5:3, 3:5 and 1:7. */
static uint8_t downscale_pixel(const plane *source, int x, int y)
{
    const uint8_t *upper = source->pixels + (y + y / 4) * source->stride + x + x / 4;
    const uint8_t *lower = upper + source->stride;
    int right_weight = x % 4 * 2 + 1, lower_weight = y % 4 * 2 + 1;
    int left = upper[0] * (8 - lower_weight) + lower[0] * lower_weight;
    int right = upper[1] * (8 - lower_weight) + lower[1] * lower_weight;
    return (uint8_t)((left * (8 - right_weight) + right * right_weight + 32) >> 6);
}

/* Adds the smaller levels to levels[0], in `memory`, and returns how many there are in all. */
static int build_pyramid(plane *levels, uint8_t *memory)
{
    int count = 1, width = levels[0].width, height = levels[0].height;
    for (; shrink_size(&width, &height); count++) {
        const plane *source = &levels[count - 1];
        plane level = {memory, width, height, width, source->scale * SCALE_STEP};
        levels[count] = level;
        for (int y = 0; y < height; y++)
            for (int x = 0; x < width; x++)
                *memory++ = downscale_pixel(source, x, y);
    }
    return count;
}
