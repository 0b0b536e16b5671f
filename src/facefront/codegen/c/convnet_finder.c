/* From the heads' rows to boxes. The workspace holds the ring buffers, then as many candidates as fit. */

#define ALIGNMENT 16

const float facefront_default_threshold = DEFAULT_THRESHOLD;

typedef struct {
    facefront_box *boxes;
    size_t count, capacity;
    double threshold;
    double min_size, max_size; /* the sizes that this level looks for, in its own pixels */
    double x_scale, y_scale;      /* the image's pixels to one of the level's */
} search;

/* Adds the boxes that a head's cell proposes. Returns 0 if the list is full. */
static int add_cell(search *s, const float *cell, int column, int row, int stride)
{
    double x = (column + 0.5) * stride, y = (row + 0.5) * stride;
    for (int index = 0; index < FACEFRONT_CLASSES; index++) {
        double logit = cell[BOX_CHANNELS + index];
        if (!(logit >= MIN_LOGIT) || softplus(logit) < s->threshold)
            continue;
        double width = exponential(smaller(cell[2], MAX_LOG_SIZE)) * stride;
        double height = exponential(smaller(cell[3], MAX_LOG_SIZE)) * stride;
        double size = square_root(width * height);
        if (size < s->min_size || size > s->max_size)
            continue;
        if (s->count == s->capacity)
            return 0;
        facefront_box *box = &s->boxes[s->count++];
        box->x = (float)((x + cell[0] * stride - width / 2) * s->x_scale);
        box->y = (float)((y + cell[1] * stride - height / 2) * s->y_scale);
        box->width = (float)(width * s->x_scale);
        box->height = (float)(height * s->y_scale);
        box->score = (float)softplus(logit);
        box->confidence = (float)(1 / (1 + exponential(-logit)));
        box->class_index = index;
#if FACEFRONT_LANDMARKS
        const float *offsets = cell + BOX_CHANNELS + FACEFRONT_CLASSES;
        for (int k = 0; k < FACEFRONT_LANDMARKS; k++) {
            box->landmarks[k][0] = (float)((x + offsets[2 * k] * stride) * s->x_scale);
            box->landmarks[k][1] = (float)((y + offsets[2 * k + 1] * stride) * s->y_scale);
        }
#endif
    }
    return 1;
}

/* The heads go down the level together, so that none runs far ahead. Returns 0 as add_cell does. */
static int search_level(search *s, const level *image, float *memory)
{
    pass p;
    begin_pass(&p, image, memory);
    for (int top = 0; top < image->height; top++)
        for (int index = 0; index < LAYERS; index++) {
            int stride = 1 << layers[index].shift, row = top / stride;
            if (!layers[index].is_head || top % stride)
                continue;
            compute_rows(&p, index, row);
            const float *cell = buffered_row(&p, index, row);
            for (int column = 0; column * stride < image->width; column++)
                if (!add_cell(s, cell + (size_t)column * layers[index].channels, column, row, stride))
                    return 0;
        }
    return 1;
}

/* Scans each level of the image pyramid. Returns 0 if the candidate list is full. */
static int search_levels(search *s, const level *original, double scale, float *memory)
{
    level levels[LEVELS];
    const level *finer = original;
    double max_object = LEVEL_OVERLAP * larger(original->width, original->height);
    for (int index = 0;; index++, scale /= LEVEL_STEP) {
        int width = scaled_side(original->width, scale), height = scaled_side(original->height, scale);
        int is_last = index == LEVELS - 1 || max_object * scale <= MAX_OBJECT_SIZE;
        levels[index] = resize_level(finer, width, height);
        s->min_size = index ? MAX_OBJECT_SIZE / LEVEL_STEP / LEVEL_OVERLAP : 0;
        s->max_size = is_last ? 1e300 : MAX_OBJECT_SIZE;
        s->x_scale = (double)original->width / width;
        s->y_scale = (double)original->height / height;
        if (!search_level(s, &levels[index], memory))
            return 0;
        if (is_last)
            return 1;
        finer = scale <= 1 ? &levels[index] : original;
    }
}

static int are_duplicates(const facefront_box *a, const facefront_box *b)
{
    double width = smaller(a->x + a->width, b->x + b->width) - larger(a->x, b->x);
    double height = smaller(a->y + a->height, b->y + b->height) - larger(a->y, b->y);
    double shared = larger(width, 0) * larger(height, 0);
    double either = a->width * a->height + b->width * b->height - shared;
    return a->class_index == b->class_index && shared > NMS_IOU * either;
}

/* Non-maximum suppression: takes the best candidate out of the list, and its duplicates too. */
static facefront_box take_best(search *s)
{
    size_t best = 0, left = 0;
    for (size_t k = 1; k < s->count; k++)
        best = s->boxes[k].score > s->boxes[best].score ? k : best;
    facefront_box winner = s->boxes[best];
    for (size_t k = 0; k < s->count; k++)
        if (k != best && !are_duplicates(&winner, &s->boxes[k]))
            s->boxes[left++] = s->boxes[k];
    s->count = left;
    return winner;
}

static void clip(float *start, float *length, int side)
{
    double end = smaller(*start + *length, side);
    *start = (float)larger(*start, 0);
    *length = (float)(end - *start);
}

static double first_scale(int width, int height)
{
    return ZOOM * (INPUT_SIZE ? INPUT_SIZE / larger(width, height) : 1);
}

size_t facefront_workspace_size(int width, int height, size_t candidates)
{
    size_t floats = 0;
    for (int index = 0; index < LAYERS && width > 0; index++)
        floats += ring_floats(index, padded_length(scaled_side(width, first_scale(width, height))));
    return ALIGNMENT + floats * sizeof(float) + candidates * sizeof(facefront_box);
}

static int detect(const level *original, float threshold, void *workspace, size_t workspace_size,
                  facefront_box *boxes, int capacity)
{
    int width = original->width, height = original->height, objects = 0;
    if (width < 1 || height < 1)
        return 0;
    size_t fixed = facefront_workspace_size(width, height, 0);
    if (workspace_size < fixed)
        return -1;
    uint8_t *start = (uint8_t *)workspace + (ALIGNMENT - (uintptr_t)workspace % ALIGNMENT);
    facefront_box *candidates = (facefront_box *)(void *)(start + fixed - ALIGNMENT);
    search s = {candidates, 0, (workspace_size - fixed) / sizeof *candidates, threshold, 0, 0, 0, 0};
    if (!search_levels(&s, original, first_scale(width, height), (float *)(void *)start))
        return -1;
    while (s.count) {
        facefront_box object = take_best(&s);
        clip(&object.x, &object.width, width);
        clip(&object.y, &object.height, height);
        if (object.width > 0 && object.height > 0 && objects++ < capacity)
            boxes[objects - 1] = object;
    }
    return objects;
}

int facefront_detect_rgb(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                         float threshold, void *workspace, size_t workspace_size,
                         facefront_box *boxes, int capacity)
{
    level original = {width, height, NULL, 0, pixels, stride, 3};
    return detect(&original, threshold, workspace, workspace_size, boxes, capacity);
}

int facefront_detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                     float threshold, void *workspace, size_t workspace_size,
                     facefront_box *boxes, int capacity)
{
    level original = {width, height, NULL, 0, pixels, stride, 1};
    return detect(&original, threshold, workspace, workspace_size, boxes, capacity);
}
