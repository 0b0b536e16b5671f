/* The workspace holds the levels' descriptions, floats to work in, the pyramid's pixels, and then
 * as many candidates as fit. */

#define ALIGNMENT 16

const float facefront_default_threshold = DEFAULT_THRESHOLD;

static size_t round_up(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static size_t scratch_bytes(int width)
{
    size_t floats = scan_floats(width > WINDOW_WIDTH ? width : WINDOW_WIDTH);
    return round_up(sizeof(float) * (floats > MERGE_FLOATS ? floats : MERGE_FLOATS));
}

static facefront_box clip_box(const box *b, int width, int height)
{
    double left = larger(b->x, 0), right = smaller(b->x + b->width, width);
    double top = larger(b->y, 0), bottom = smaller(b->y + b->height, height);
    facefront_box inside = {(float)left, (float)top, (float)(right - left), (float)(bottom - top),
                            (float)b->score};
    return inside;
}

size_t facefront_workspace_size(int width, int height, size_t candidates)
{
    return ALIGNMENT + round_up(MAX_LEVELS * sizeof(plane)) + scratch_bytes(width)
        + round_up(pyramid_bytes(width, height)) + candidates * sizeof(box);
}

int facefront_detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                     float threshold, void *workspace, size_t workspace_size,
                     facefront_box *boxes, int capacity)
{
    if (width < WINDOW_WIDTH || height < WINDOW_HEIGHT)
        return 0;
    size_t fixed = facefront_workspace_size(width, height, 0);
    if (workspace_size < fixed)
        return -1;
    uint8_t *start = (uint8_t *)workspace + (ALIGNMENT - (uintptr_t)workspace % ALIGNMENT);
    plane *levels = (plane *)(void *)start;
    float *scratch = (float *)(void *)(start + round_up(MAX_LEVELS * sizeof(plane)));
    box *storage = (box *)(void *)(start + fixed - ALIGNMENT);
    box_list candidates = {storage, 0, (workspace_size - fixed) / sizeof(box)};

    plane image = {pixels, width, height, stride, 1};
    levels[0] = image;
    int count = build_pyramid(levels, (uint8_t *)scratch + scratch_bytes(width));
    for (int level = 0; level < count; level++)
        if (!scan_level(&levels[level], scratch, &candidates))
            return -1;
    if (!merge(levels, count, scratch, &candidates))
        return -1;

    int objects = 0;
    for (size_t k = 0; k < candidates.count && candidates.boxes[k].score >= threshold; k++) {
        facefront_box object = clip_box(&candidates.boxes[k], width, height);
        if (object.width > 0 && object.height > 0 && objects++ < capacity)
            boxes[objects - 1] = object;
    }
    return objects;
}
