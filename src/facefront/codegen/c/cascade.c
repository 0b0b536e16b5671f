/* Running the stages over every second pixel of a level.
 *
 * The level is read as cells of 2x2 pixels. A pixel loses the mean of the cells around its own, and
 * is divided by their mean absolute deviation plus a floor. Only a few rows are kept at a time.
 */

#define SPAN (2 * RADIUS + 1)
#define MARGIN (2 * RADIUS)
#define CELL_ROWS ((WINDOW_HEIGHT + 1) / 2)
#define CELL_COLUMNS ((WINDOW_WIDTH + 1) / 2)
#define BAND_HEIGHT (2 * CELL_ROWS)

typedef struct {
    const plane *level;
    int columns;                      /* cells, with MARGIN more on each side */
    float *sums, *means, *deviations; /* each holds its latest SPAN rows of cells */
    float *band; /* normalized pixels column by column, so that each window is one stretch */
} row_buffers;

static int cell_columns(int width)
{
    return count_windows(width, WINDOW_WIDTH) - 1 + CELL_COLUMNS + 2 * MARGIN;
}

static size_t scan_floats(int width)
{
    return (size_t)cell_columns(width) * (3 * SPAN + 2 * BAND_HEIGHT);
}

static float magnitude(float x) { return x < 0 ? -x : x; }

static float cell_pixel(const row_buffers *s, int row, int column, int k)
{
    int outside = OVERHANG + MARGIN;
    return (float)pixel_at(s->level, 2 * (column - outside) + k / 2, 2 * (row - outside) + k % 2);
}

static float mean_around(const row_buffers *s, const float *rows, int column)
{
    float sum = 0;
    for (int row = 0; row < SPAN; row++)
        for (int x = column - RADIUS; x <= column + RADIUS; x++)
            sum += rows[row * s->columns + x];
    return sum / (4 * SPAN * SPAN);
}

static void sum_row(const row_buffers *s, int row)
{
    for (int column = 0; column < s->columns; column++) {
        float sum = 0;
        for (int k = 0; k < 4; k++)
            sum += cell_pixel(s, row, column, k);
        s->sums[row % SPAN * s->columns + column] = sum;
    }
}

static void center_row(const row_buffers *s, int row)
{
    for (int column = RADIUS; column < s->columns - RADIUS; column++) {
        float mean = mean_around(s, s->sums, column), deviation = 0;
        for (int k = 0; k < 4; k++)
            deviation += magnitude(cell_pixel(s, row, column, k) - mean);
        s->means[row % SPAN * s->columns + column] = mean;
        s->deviations[row % SPAN * s->columns + column] = deviation;
    }
}

/* Moves the band up by a row of cells, and puts this row at its foot. */
static void normalize_row(const row_buffers *s, int row)
{
    for (int column = MARGIN; column < s->columns - MARGIN; column++) {
        float mean = s->means[row % SPAN * s->columns + column];
        float gain = 1 / (mean_around(s, s->deviations, column) + (float)DEVIATION_FLOOR);
        float *pair = s->band + (column - MARGIN) * 2 * BAND_HEIGHT;
        for (int y = 0; y < 2 * BAND_HEIGHT - 2; y++)
            pair[y] = pair[y + 2];
        for (int k = 0; k < 4; k++)
            pair[(k / 2 + 1) * BAND_HEIGHT - 2 + k % 2] =
                (cell_pixel(s, row, column, k) - mean) * gain;
    }
}

static int passes_all_stages(const float *window, float *score)
{
    for (int stage = 0; stage < NETWORKS; stage++) {
        *score = run_network(&networks[stage], window);
        if (*score < thresholds[stage])
            return 0;
    }
    return 1;
}

/* Adds the level's windows that pass to `candidates`. Returns 0 if they do not fit. */
static int scan_level(const plane *level, float *memory, box_list *candidates)
{
    int columns = cell_columns(level->width), ring = SPAN * columns;
    row_buffers s = {level, columns, memory, memory + ring, memory + 2 * ring, memory + 3 * ring};
    int rows = count_windows(level->height, WINDOW_HEIGHT), lead = 2 * MARGIN + CELL_ROWS - 1;
    for (int row = 0; row < rows + lead; row++) {
        sum_row(&s, row);
        if (row >= 2 * RADIUS)
            center_row(&s, row - RADIUS);
        if (row >= 2 * MARGIN)
            normalize_row(&s, row - MARGIN);
        for (int x = 0; row >= lead && x < count_windows(level->width, WINDOW_WIDTH); x++) {
            int left = 2 * (x - OVERHANG), top = 2 * (row - lead - OVERHANG);
            float score;
            if (passes_all_stages(s.band + 2 * x * BAND_HEIGHT, &score)
                && !add_window(candidates, level, left, top, score))
                return 0;
        }
    }
    return 1;
}
