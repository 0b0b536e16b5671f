/* The image at the network's scales. A level's pixels are computed when they are read, so it
 * takes no memory. The arithmetic is Pillow's, when that filters across before it filters down. */

#define FILTER_BITS 22

typedef struct level {
    int width, height;
    const struct level *finer; /* what it is resized from; null for the image itself */
    int factor;                /* over 1 if it takes the means of squares of this side */
    const uint8_t *pixels;     /* these three are the image's */
    ptrdiff_t stride;
    int channels;
} level;

/* A triangle over the finer pixels from `first` up to `end`. */
typedef struct {
    int first, end;
    double center, slope, sum;
} filter;

static double smaller(double a, double b) { return a < b ? a : b; }
static double larger(double a, double b) { return a > b ? a : b; }

/* Halves go to the even neighbor, as in Python. */
static int round_half_even(double x)
{
    int nearest = (int)(x + 0.5);
    return nearest - (nearest - x == 0.5 && nearest % 2);
}

static int scaled_side(int side, double scale) { return (int)larger(round_half_even(side * scale), 1); }

/* Describes `finer` resized to this size. No pixel is computed yet. */
static level resize_level(const level *finer, int width, int height)
{
    int factor = round_half_even((double)finer->width / width);
    int across = finer->width - factor * width, down = finer->height - factor * height;
    int divides = -factor < across && across < factor && -factor < down && down < factor;
    level result = {width, height, finer, divides ? factor : 0, NULL, 0, 0};
    return result;
}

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

static void add_filtered(uint32_t sums[3], const filter *f, int position, const uint32_t rgb[3])
{
    uint32_t share = (uint32_t)(0.5 + filter_height(f, position) / f->sum * (1L << FILTER_BITS));
    for (int c = 0; c < 3; c++)
        sums[c] += share * rgb[c];
}

static void round_filtered(uint32_t sums[3])
{
    for (int c = 0; c < 3; c++)
        sums[c] = (sums[c] + (1L << (FILTER_BITS - 1))) >> FILTER_BITS;
}

static void read_pixel(const level *image, int x, int y, uint32_t rgb[3]);

static void bilinear_pixel(const level *image, int x, int y, uint32_t rgb[3])
{
    filter across = filter_at(x, image->finer->width, image->width);
    filter down = filter_at(y, image->finer->height, image->height);
    for (int row = down.first; row < down.end; row++) {
        uint32_t line[3] = {0, 0, 0}, pixel[3];
        for (int column = across.first; column < across.end; column++) {
            read_pixel(image->finer, column, row, pixel);
            add_filtered(line, &across, column, pixel);
        }
        round_filtered(line);
        add_filtered(rgb, &down, row, line);
    }
    round_filtered(rgb);
}

static void mean_pixel(const level *image, int x, int y, uint32_t rgb[3])
{
    const level *finer = image->finer;
    int side = image->factor;
    uint32_t count = 0, pixel[3];
    for (int row = y * side; row < (y + 1) * side && row < finer->height; row++)
        for (int column = x * side; column < (x + 1) * side && column < finer->width; column++) {
            read_pixel(finer, column, row, pixel);
            for (int c = 0; c < 3; c++)
                rgb[c] += pixel[c];
            count++;
        }
    for (int c = 0; c < 3; c++)
        rgb[c] = (rgb[c] + count / 2) / count;
}

/* Computes one pixel of a level, recursively from the finer ones. Outside it is black. */
static void read_pixel(const level *image, int x, int y, uint32_t rgb[3])
{
    rgb[0] = rgb[1] = rgb[2] = 0;
    if (x >= image->width || y >= image->height)
        return;
    if (!image->finer) {
        const uint8_t *pixel = image->pixels + y * image->stride + (ptrdiff_t)x * image->channels;
        for (int c = 0; c < 3; c++)
            rgb[c] = pixel[image->channels == 3 ? c : 0];
    } else if (image->factor) {
        mean_pixel(image, x, y, rgb);
    } else {
        bilinear_pixel(image, x, y, rgb);
    }
}
