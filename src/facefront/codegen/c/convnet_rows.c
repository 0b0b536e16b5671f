/* The forward pass, a row at a time. A layer computes a row when a later one asks for it, and keeps
 * only its last few, so memory grows with the image's width and not with its area. */

#define CELLS 4 /* computed at once, so that each weight is loaded once for all of them */

typedef struct {
    const level *image;
    int width, height;   /* padded with black to multiples of COARSEST_STRIDE */
    float *rows[LAYERS]; /* a ring buffer of rows for each layer; a row is cells, and a cell channels */
    int computed[LAYERS];
} pass;

static const float zero_cell[MAX_CHANNELS] = {0};

static int padded_length(int side)
{
    return (side + COARSEST_STRIDE - 1) / COARSEST_STRIDE * COARSEST_STRIDE;
}

static size_t row_floats(int index, int width)
{
    return (size_t)(width >> layers[index].shift) * layers[index].channels;
}

static size_t ring_floats(int index, int width)
{
    return layers[index].buffered_rows * row_floats(index, width);
}

static void begin_pass(pass *p, const level *image, float *memory)
{
    p->image = image;
    p->width = padded_length(image->width);
    p->height = padded_length(image->height);
    for (int index = 0; index < LAYERS; index++) {
        p->rows[index] = memory;
        p->computed[index] = 0;
        memory += ring_floats(index, p->width);
    }
}

static float *buffered_row(const pass *p, int index, int y)
{
    return p->rows[index] + y % layers[index].buffered_rows * row_floats(index, p->width);
}

/* Adds what one input cell of each output cell gives to BLOCK filters. */
static void accumulate(float sums[CELLS][BLOCK], const float *cells[CELLS], int channels,
                       const weight *weights)
{
    for (int c = 0; c < channels; c++, weights += BLOCK) {
        float a = cells[0][c], b = cells[1][c], d = cells[2][c], e = cells[3][c];
        for (int f = 0; f < BLOCK; f++) {
            float w = weights[f];
            sums[0][f] += a * w;
            sums[1][f] += b * w;
            sums[2][f] += d * w;
            sums[3][f] += e * w;
        }
    }
}

/* Writes BLOCK channels, from `block`, of the cells of row `y` from `x`. */
static void convolve(const pass *p, int index, int x, int y, int block)
{
    const layer *l = &layers[index];
    int shift = layers[l->sources[0]].shift, width = p->width >> shift, height = p->height >> shift;
    const weight *weights = l->weights + (size_t)block * l->size * l->size * l->inputs;
    float sums[CELLS][BLOCK] = {{0}};
    for (int tap = 0; tap < l->size * l->size; tap++) {
        int row = y * l->stride + tap / l->size - l->padding;
        if (row < 0 || row >= height) {
            weights += l->inputs * BLOCK;
            continue;
        }
        for (int k = 0; k < l->source_count; k++) {
            int channels = layers[l->sources[k]].channels;
            int coarser = layers[l->sources[k]].shift - shift;
            const float *line = buffered_row(p, l->sources[k], row >> coarser), *cells[CELLS];
            for (int cell = 0; cell < CELLS; cell++) {
                int column = (x + cell) * l->stride + tap % l->size - l->padding;
                int inside = 0 <= column && column < width;
                cells[cell] = inside ? line + (size_t)(column >> coarser) * channels : zero_cell;
            }
            accumulate(sums, cells, channels, weights);
            weights += channels * BLOCK;
        }
    }
    float *out = buffered_row(p, index, y) + (size_t)x * l->channels;
    for (int cell = 0; cell < CELLS && x + cell < p->width >> l->shift; cell++)
        for (int c = block; c < block + BLOCK && c < l->channels; c++) {
            float value = sums[cell][c - block] * l->scales[c] + l->biases[c];
            out[cell * l->channels + c] = l->is_head || value > 0 ? value : 0;
        }
}

static void copy_pixels(const pass *p, int y)
{
    float *out = buffered_row(p, 0, y);
    for (int x = 0; x < p->width; x++) {
        uint32_t rgb[3];
        read_pixel(p->image, x, y, rgb);
        for (int c = 0; c < 3; c++)
            *out++ = (float)rgb[c];
    }
}

/* Computes a layer's rows up to `last`. The export ran this same order to size the ring buffers. */
static void compute_rows(pass *p, int index, int last)
{
    const layer *l = &layers[index];
    while (p->computed[index] <= last && p->computed[index] < p->height >> l->shift) {
        int y = p->computed[index]++, lowest = y * l->stride + l->size - 1 - l->padding;
        if (index == 0) {
            copy_pixels(p, y);
            continue;
        }
        for (int k = 0; k < l->source_count; k++) {
            int coarser = layers[l->sources[k]].shift - layers[l->sources[0]].shift;
            compute_rows(p, l->sources[k], lowest >> coarser);
        }
        for (int block = 0; block < l->channels; block += BLOCK)
            for (int x = 0; x < p->width >> l->shift; x += CELLS)
                convolve(p, index, x, y, block);
    }
}
