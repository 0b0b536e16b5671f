/* Scanning with one network: every window is normalised on its own, and neighbours vote. */

#define MERGE_FLOATS 1

/* The network's workspace, and then a window's bytes. */
static size_t scan_floats(int width)
{
    (void)width;
    return 3 * WINDOW_PIXELS;
}

/* Copies a window, and says whether it has enough contrast to be worth scoring. */
static int cut_lively_window(const plane *level, int left, int top, uint8_t *window)
{
    int darkest = 255, brightest = 0;
    for (int k = 0; k < WINDOW_PIXELS; k++) {
        int pixel = pixel_at(level, left + k % WINDOW_WIDTH, top + k / WINDOW_WIDTH);
        darkest = pixel < darkest ? pixel : darkest;
        brightest = pixel > brightest ? pixel : brightest;
        window[k] = (uint8_t)pixel;
    }
    return brightest - darkest >= LEAST_RANGE;
}

/* Returns 0 if the candidates do not fit. */
static int scan_level(const plane *level, float *memory, box_list *found)
{
    uint8_t *window = (uint8_t *)(memory + 2 * WINDOW_PIXELS);
    for (int row = 0; row < positions(level->height, WINDOW_HEIGHT); row++)
        for (int column = 0; column < positions(level->width, WINDOW_WIDTH); column++) {
            int left = 2 * (column - OVERHANG), top = 2 * (row - OVERHANG);
            if (!cut_lively_window(level, left, top, window))
                continue;
            float answer = facefront_score(window, WINDOW_WIDTH, memory);
            if (answer > 0 && !add_window(found, level, left, top, answer))
                return 0;
        }
    return 1;
}

static int is_within(double distance, double limit) { return larger(distance, -distance) <= limit; }

/* The mean of a window's neighbours, weighted by their answers, and the sum of those answers. */
static box pool_votes(const box *b, const box *votes, size_t count)
{
    box sum = {0, 0, 0, 0, 0};
    for (const box *v = votes; v < votes + count; v++) {
        double growth = v->width / b->width - 1;
        if (is_within(v->x - b->x + growth * b->width / 2, NEARBY * b->width)
            && is_within(v->y - b->y + growth * b->height / 2, NEARBY * b->height)
            && is_within(growth, 2 * NEARBY)) {
            sum.x += v->x * v->score;
            sum.y += v->y * v->score;
            sum.width += v->width * v->score;
            sum.height += v->height * v->score;
            sum.score += v->score;
        }
    }
    box mean = {sum.x / sum.score, sum.y / sum.score, sum.width / sum.score,
                sum.height / sum.score, sum.score};
    return mean;
}

/* Turns candidate windows into one scored box an object. Returns 0 if there is no room to. */
static int merge(const plane *levels, int count, float *memory, box_list *found)
{
    (void)levels, (void)count, (void)memory;
    if (found->count > found->capacity / 2)
        return 0;
    const box *votes = found->boxes;
    found->boxes += found->count;
    for (size_t k = 0; k < found->count; k++)
        found->boxes[k] = pool_votes(&votes[k], votes, found->count);
    non_max_suppression(found, SAME_OBJECT, PART_OF_OBJECT);
    return 1;
}
