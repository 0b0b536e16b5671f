/* The forward pass, a row at a time. A layer computes a row when a later one asks for it, and keeps
 * only its last few, so memory grows with the image's width and not with its area.
 *
 * A row is a matrix product. The input rows under the filters are first copied to a strip, column
 * by column. The patch of each output cell is then contiguous, and overlaps those of its neighbors. */

typedef struct {
    level *image;
    int width, height;   /* padded with black to multiples of COARSEST_STRIDE */
    void *rows[LAYERS];  /* a ring buffer for each layer; a row is cells, and a cell is channels */
    int computed[LAYERS];
    operand *strip, *filters; /* these four serve whichever row is being computed */
    accumulator *sums;
    float *values;
} pass;

static const activation zero_cell[WHOLE_CHUNKS(MAX_CHANNELS)] = {0};

static int round_up(int count, int multiple) { return (count + multiple - 1) / multiple * multiple; }

static size_t row_bytes(const layer *l, int width)
{
    size_t values = (size_t)(width >> l->shift) * l->channels + CHUNK;
    return values * (l->is_head ? sizeof(float) : sizeof(activation));
}

/* Returns how many columns of input the blocks of a row of `cells` read, with the padding. */
static int strip_columns(const layer *l, int cells)
{
    return (round_up(cells, BLOCK_CELLS) - 1) * l->stride + l->size;
}

/* Allocates the buffers for levels that are at most `max_width` pixels wide. */
static void allocate_pass(pass *p, int max_width, arena *memory)
{
    int width = round_up(max_width, COARSEST_STRIDE);
    size_t strip = 0, filters = 0, sums = 0;
    for (int index = 0; index < LAYERS; index++)
        p->rows[index] = allocate(memory, layers[index].buffered_rows * row_bytes(&layers[index], width));
    for (const layer *l = layers + 1; l < layers + LAYERS; l++) {
        int cells = width >> l->shift;
        strip = larger_size(strip, (size_t)strip_columns(l, cells) * l->size * l->inputs);
        filters = larger_size(filters, (size_t)l->depth * BLOCK_FILTERS);
        sums = larger_size(sums, (size_t)round_up(cells, BLOCK_CELLS) * round_up(l->channels, BLOCK_FILTERS));
    }
    p->strip = (operand *)allocate(memory, (strip + CHUNK) * sizeof(operand));
    p->filters = (operand *)allocate(memory, filters * sizeof(operand));
    p->sums = (accumulator *)allocate(memory, (sums + CHUNK) * sizeof(accumulator));
    p->values = (float *)allocate(memory, (sums + CHUNK) * sizeof(float));
}

static void begin_pass(pass *p, level *image)
{
    p->image = image;
    p->width = round_up(image->width, COARSEST_STRIDE);
    p->height = round_up(image->height, COARSEST_STRIDE);
    for (int index = 0; index < LAYERS; index++)
        p->computed[index] = 0;
}

static void *buffered_row(const pass *p, int index, int y)
{
    const layer *l = &layers[index];
    return (uint8_t *)p->rows[index] + y % l->buffered_rows * row_bytes(l, p->width);
}

static void copy_chunk(const activation *RESTRICT from, operand *RESTRICT to)
{
    for (int c = 0; c < CHUNK; c++)
        to[c] = from[c];
}

/* Fills the strip for row `y` of a layer, by column, row, source and channel. What a cell's last
 * chunk writes too much is overwritten by the next. */
static void fill_strip(const pass *p, const layer *l, int y)
{
    struct {
        const activation *cells; /* null above and below the image */
        int channels, coarser;
    } lines[MAX_SIZE * MAX_SOURCES];
    int shift = layers[l->sources[0]].shift, top = y * l->stride - l->padding, count = 0;
    for (int row = top; row < top + l->size; row++)
        for (int k = 0; k < l->source_count; k++, count++) {
            int source = l->sources[k], coarser = layers[source].shift - shift;
            int inside = 0 <= row && row < p->height >> shift;
            lines[count].cells = inside ? (activation *)buffered_row(p, source, row >> coarser) : NULL;
            lines[count].channels = layers[source].channels;
            lines[count].coarser = coarser;
        }
    operand *out = p->strip;
    int width = p->width >> shift, end = strip_columns(l, p->width >> l->shift) - l->padding;
    for (int x = -l->padding; x < end; x++)
        for (int k = 0; k < count; k++) {
            size_t channels = (size_t)lines[k].channels;
            const activation *cell = zero_cell;
            if (lines[k].cells && 0 <= x && x < width)
                cell = lines[k].cells + (x >> lines[k].coarser) * channels;
            for (size_t c = 0; c < channels; c += CHUNK)
                copy_chunk(cell + c, out + c);
            out += channels;
        }
}

static void load_filters(const weight *RESTRICT from, size_t count, operand *RESTRICT to)
{
    for (size_t k = 0; k < count; k++)
        to[k] = from[k];
}

static void scale_chunk(const accumulator *RESTRICT sums, const float *RESTRICT biases,
                        const float *RESTRICT scales, float *RESTRICT out)
{
    for (int c = 0; c < CHUNK; c++)
        out[c] = ((float)sums[c] + biases[c]) * scales[c];
}

/* Computes row `y` of a layer from the buffered rows of its sources. */
static void convolve(const pass *p, int index, int y)
{
    const layer *l = &layers[index];
    size_t cells = (size_t)(p->width >> l->shift);
    size_t depth = WHOLE_CHUNKS((size_t)l->depth); /* GCC forgets this if it is done inside a loop */
    size_t step = (size_t)l->stride * l->size * l->inputs;
    size_t channels = (size_t)l->channels, padded = (size_t)round_up(l->channels, BLOCK_FILTERS);
    fill_strip(p, l, y);
    for (size_t c = 0; c < channels; c += BLOCK_FILTERS) {
        load_filters(l->weights + c * depth, BLOCK_FILTERS * depth, p->filters);
        for (size_t x = 0; x < cells; x += BLOCK_CELLS)
            multiply(p->strip + x * step, step, p->filters, depth, p->sums + x * padded + c, padded);
    }
    void *row = buffered_row(p, index, y);
    float *values = l->is_head ? (float *)row : p->values;
    for (size_t x = 0; x < cells; x++)
        for (size_t c = 0; c < channels; c += CHUNK)
            scale_chunk(p->sums + x * padded + c, l->biases + c, l->scales + c, values + x * channels + c);
    if (!l->is_head)
        activate(values, WHOLE_CHUNKS(cells * channels), (activation *)row);
}

/* Writes `count` bytes of pixels, and then black up to `padded`. */
static void copy_pixels(const uint8_t *RESTRICT from, size_t count, size_t padded,
                        activation *RESTRICT to)
{
    FOR_EACH(k, count, to[k] = from[k]);
    for (size_t k = count; k < padded; k++)
        to[k] = 0;
}

/* Computes a layer's rows up to `last`. The export ran this same order to size the ring buffers. */
static void compute_rows(pass *p, int index, int last)
{
    const layer *l = &layers[index];
    while (p->computed[index] <= last && p->computed[index] < p->height >> l->shift) {
        int y = p->computed[index]++, lowest = y * l->stride + l->size - 1 - l->padding;
        if (index == 0) {
            const uint8_t *pixels = y < p->image->height ? read_row(p->image, y) : NULL;
            size_t count = pixels ? 3 * (size_t)p->image->width : 0;
            copy_pixels(pixels, count, 3 * (size_t)p->width, (activation *)buffered_row(p, 0, y));
            continue;
        }
        for (int k = 0; k < l->source_count; k++) {
            int coarser = layers[l->sources[k]].shift - layers[l->sources[0]].shift;
            compute_rows(p, l->sources[k], lowest >> coarser);
        }
        convolve(p, index, y);
    }
}
