/* The image at the network's scales. A level's rows are computed when they are read, from those of
 * a finer level. The bilinear arithmetic is Pillow's, when that filters across before it filters down. */

#define FILTER_BITS 22

typedef struct level {
    int width, height;
    struct level *finer; /* what it is resized from; null for the image itself */
    int factor;          /* it takes the means of squares of this side, or is bilinear if 0 */
    uint8_t *row;        /* the RGB pixels that were last read */
    uint32_t *sums;

    /* Bilinear only. */
    uint32_t *taps; /* for each pixel of a row: its first finer pixel, their count, their weights */
    int begun_row, begun_end; /* `sums` has this row's share of the finer rows before `begun_end` */

    /* The image itself only. */
    const uint8_t *pixels;
    ptrdiff_t stride;
    int channels;
} level;

/* A triangle over the finer pixels from `first` up to `end`. */
typedef struct {
    int first, end;
    double center, slope, sum;
} filter;

/* Halves go to the even neighbor, as in Python. */
static int round_half_even(double x)
{
    int nearest = (int)(x + 0.5);
    return nearest - (nearest - x == 0.5 && nearest % 2);
}

static int scaled_side(int side, double scale) { return (int)larger(round_half_even(side * scale), 1); }

static double filter_height(const filter *f, int position)
{
    double distance = (position - f->center + 0.5) * f->slope;
    return larger(1 - larger(distance, -distance), 0);
}

static filter filter_at(int position, int finer_side, int side)
{
    double step = (double)finer_side / side, support = larger(step, 1), center = (position + 0.5) * step;
    int first = (int)larger(center - support + 0.5, 0);
    filter f = {first, (int)smaller(center + support + 0.5, finer_side), center, 1 / support, 0};
    for (int k = f.first; k < f.end; k++)
        f.sum += filter_height(&f, k);
    return f;
}

static uint32_t filter_weight(const filter *f, int position)
{
    return (uint32_t)(0.5 + filter_height(f, position) / f->sum * (1L << FILTER_BITS));
}

static uint8_t round_filtered(uint32_t sum)
{
    return (uint8_t)((sum + ((uint32_t)1 << (FILTER_BITS - 1))) >> FILTER_BITS);
}

/* Sets up `image` as `finer` resized to this size. No pixel is computed yet. */
static void init_level(level *image, level *finer, int width, int height, arena *memory)
{
    int factor = round_half_even((double)finer->width / width);
    int across = finer->width - factor * width, down = finer->height - factor * height;
    int divides = -factor < across && across < factor && -factor < down && down < factor;
    size_t pixels = (size_t)width, most = larger_size(pixels, (size_t)finer->width);
    image->width = width;
    image->height = height;
    image->finer = finer;
    image->factor = divides ? factor : 0;
    image->begun_row = -1;
    /* Room for either method, so that a smaller image does not need more. */
    image->row = (uint8_t *)allocate(memory, 3 * pixels);
    image->sums = (uint32_t *)allocate(memory, 3 * larger_size(most, 2 * pixels) * sizeof(uint32_t));
    image->taps = (uint32_t *)allocate(memory, (2 * most + 3 * pixels) * sizeof(uint32_t));
    uint32_t *tap = image->taps;
    for (int x = 0; tap && !divides && x < width; x++) {
        filter f = filter_at(x, finer->width, width);
        *tap++ = (uint32_t)f.first;
        *tap++ = (uint32_t)(f.end - f.first);
        for (int k = f.first; k < f.end; k++)
            *tap++ = filter_weight(&f, k);
    }
}

static const uint8_t *read_row(level *image, int y);

static void clear_sums(uint32_t *sums, size_t count) { FOR_EACH(k, count, sums[k] = 0); }

static void add_row(const uint8_t *RESTRICT row, size_t count, uint32_t factor, uint32_t *RESTRICT sums)
{
    FOR_EACH(k, count, sums[k] += factor * row[k]);
}

static void filter_across(const level *image, const uint8_t *finer_row)
{
    const uint32_t *tap = image->taps;
    uint8_t *out = image->row;
    for (int x = 0; x < image->width; x++, out += 3) {
        const uint8_t *pixel = finer_row + 3 * (size_t)*tap++;
        uint32_t red = 0, green = 0, blue = 0;
        for (uint32_t left = *tap++; left; left--, tap++, pixel += 3)
            red += *tap * pixel[0], green += *tap * pixel[1], blue += *tap * pixel[2];
        out[0] = round_filtered(red), out[1] = round_filtered(green), out[2] = round_filtered(blue);
    }
}

static void bilinear_row(level *image, int y)
{
    size_t count = 3 * (size_t)image->width;
    uint32_t *sums = image->sums + y % 2 * count, *next_sums = image->sums + (y + 1) % 2 * count;
    filter down = filter_at(y, image->finer->height, image->height);
    filter next = filter_at(y + 1, image->finer->height, image->height);
    /* In shrinking, a finer row counts for two rows at most. Adding it to both filters it once. */
    int begins_next = image->height <= image->finer->height && y + 1 < image->height;
    int is_begun = image->begun_row == y;
    if (!is_begun)
        clear_sums(sums, count);
    clear_sums(next_sums, count);
    for (int row = is_begun ? image->begun_end : down.first; row < down.end; row++) {
        filter_across(image, read_row(image->finer, row));
        add_row(image->row, count, filter_weight(&down, row), sums);
        if (begins_next && row >= next.first)
            add_row(image->row, count, filter_weight(&next, row), next_sums);
    }
    image->begun_row = begins_next ? y + 1 : -1;
    image->begun_end = down.end;
    for (size_t k = 0; k < count; k++)
        image->row[k] = round_filtered(sums[k]);
}

static void mean_row(level *image, int y)
{
    int side = image->factor, finer_width = image->finer->width, rows = 0;
    clear_sums(image->sums, 3 * (size_t)finer_width);
    for (; rows < side && y * side + rows < image->finer->height; rows++)
        add_row(read_row(image->finer, y * side + rows), 3 * (size_t)finer_width, 1, image->sums);
    const uint32_t *sum = image->sums;
    uint8_t *out = image->row;
    for (int x = 0, width = image->width; x < width; x++, out += 3) {
        int columns = finer_width - x * side < side ? finer_width - x * side : side;
        uint32_t area = (uint32_t)rows * (uint32_t)columns, red = area / 2, green = red, blue = red;
        for (; columns; columns--, sum += 3)
            red += sum[0], green += sum[1], blue += sum[2];
        out[0] = (uint8_t)(red / area), out[1] = (uint8_t)(green / area), out[2] = (uint8_t)(blue / area);
    }
}

/* Returns a row of RGB pixels, which is valid until this level or a coarser one is read again. */
static const uint8_t *read_row(level *image, int y)
{
    if (!image->finer) {
        const uint8_t *pixels = image->pixels + y * image->stride;
        if (image->channels == 3)
            return pixels;
        uint8_t *out = image->row;
        for (const uint8_t *end = pixels + image->width; pixels < end; out += 3)
            out[0] = out[1] = out[2] = *pixels++;
    } else if (image->factor) {
        mean_row(image, y);
    } else {
        bilinear_row(image, y);
    }
    return image->row;
}
