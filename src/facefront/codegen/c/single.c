/* Scanning with one network: every window is normalized on its own, and neighbors vote. */

#define MERGE_FLOATS 1

/* Returns the scratch floats needed: the network's workspace, then a window's bytes. */
static size_t scan_floats(int width)
{
    (void)width;
    return 3 * WINDOW_PIXELS;
}

/* Copies a window, and says whether it has enough contrast to be worth scoring. */
static int copy_textured_window(const plane *level, int left, int top, uint8_t *window)
{
    int darkest = 255, brightest = 0;
    for (int k = 0; k < WINDOW_PIXELS; k++) {
        int pixel = pixel_at(level, left + k % WINDOW_WIDTH, top + k / WINDOW_WIDTH);
        darkest = pixel < darkest ? pixel : darkest;
        brightest = pixel > brightest ? pixel : brightest;
        window[k] = (uint8_t)pixel;
    }
    return brightest - darkest >= MIN_GRAY_RANGE;
}

/* Adds the level's windows that pass to `candidates`. Returns 0 if they do not fit. */
static int scan_level(const plane *level, float *memory, box_list *candidates)
{
    uint8_t *window = (uint8_t *)(memory + 2 * WINDOW_PIXELS);
    for (int row = 0; row < count_windows(level->height, WINDOW_HEIGHT); row++)
        for (int column = 0; column < count_windows(level->width, WINDOW_WIDTH); column++) {
            int left = 2 * (column - OVERHANG), top = 2 * (row - OVERHANG);
            if (!copy_textured_window(level, left, top, window))
                continue;
            float score = facefront_score(window, WINDOW_WIDTH, memory);
            if (score > 0 && !add_window(candidates, level, left, top, score))
                return 0;
        }
    return 1;
}

static int is_within(double distance, double limit) { return larger(distance, -distance) <= limit; }

/* Returns the mean of a window's neighbors, weighted by their scores, with the summed score. */
static box vote_box(const box *b, const box *votes, size_t count)
{
    box sum = {0, 0, 0, 0, 0};
    for (const box *v = votes; v < votes + count; v++) {
        double growth = v->width / b->width - 1;
        if (is_within(v->x - b->x + growth * b->width / 2, VOTING_RADIUS * b->width)
            && is_within(v->y - b->y + growth * b->height / 2, VOTING_RADIUS * b->height)
            && is_within(growth, 2 * VOTING_RADIUS)) {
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

/* Turns candidate windows into one scored box for each object. Returns 0 if there is no room to. */
static int merge(const plane *levels, int count, float *memory, box_list *candidates)
{
    (void)levels, (void)count, (void)memory;
    if (candidates->count > candidates->capacity / 2)
        return 0;
    const box *votes = candidates->boxes;
    candidates->boxes += candidates->count;
    for (size_t k = 0; k < candidates->count; k++)
        candidates->boxes[k] = vote_box(&votes[k], votes, candidates->count);
    non_max_suppression(candidates, IOU_THRESHOLD, IOS_THRESHOLD);
    return 1;
}
