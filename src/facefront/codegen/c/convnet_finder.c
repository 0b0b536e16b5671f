/* From the heads' rows to boxes. The workspace holds the buffers, then as many candidates as fit. */

const float facefront_default_threshold = DEFAULT_THRESHOLD;

typedef struct {
    facefront_box *boxes;
    size_t count, capacity;
    double threshold;
    double min_size, max_size; /* the sizes that this level looks for, in its own pixels */
    double x_scale, y_scale;   /* the image's pixels to one of the level's */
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
static int search_level(search *s, pass *p, level *image)
{
    begin_pass(p, image);
    for (int top = 0; top < image->height; top++)
        for (int index = 0; index < LAYERS; index++) {
            int stride = 1 << layers[index].shift, row = top / stride;
            if (!layers[index].is_head || top % stride)
                continue;
            compute_rows(p, index, row);
            const float *cell = (float *)buffered_row(p, index, row);
            for (int column = 0; column * stride < image->width; column++)
                if (!add_cell(s, cell + (size_t)column * layers[index].channels, column, row, stride))
                    return 0;
        }
    return 1;
}

static double first_scale(int width, int height)
{
    return ZOOM * (INPUT_SIZE ? INPUT_SIZE / larger(width, height) : 1);
}

/* An image, its pyramid, and the buffers for scanning them. */
typedef struct {
    level original, resized[LEVELS], *levels[LEVELS];
    pass forward;
} scanner;

/* Lays out the workspace for an image of this size. Levels that it is too small for get room too. */
static void init_scanner(scanner *scan, int width, int height, arena *memory)
{
    level *finer = &scan->original;
    finer->width = width;
    finer->height = height;
    finer->finer = NULL;
    finer->row = (uint8_t *)allocate(memory, 3 * (size_t)width);
    double scale = first_scale(width, height);
    for (int index = 0; index < LEVELS; index++, scale /= LEVEL_STEP) {
        level *image = scale == 1 ? finer : &scan->resized[index];
        if (image != finer)
            init_level(image, finer, scaled_side(width, scale), scaled_side(height, scale), memory);
        scan->levels[index] = image;
        if (scale <= 1)
            finer = image;
    }
    allocate_pass(&scan->forward, scan->levels[0]->width, memory);
}

/* Scans each level of the image pyramid. Returns 0 if the candidate list is full. */
static int search_levels(search *s, scanner *scan)
{
    int width = scan->original.width, height = scan->original.height, is_last = 0;
    double scale = first_scale(width, height), max_object = LEVEL_OVERLAP * larger(width, height);
    for (int index = 0; !is_last; index++, scale /= LEVEL_STEP) {
        level *image = scan->levels[index];
        is_last = index == LEVELS - 1 || max_object * scale <= MAX_OBJECT_SIZE;
        s->min_size = index ? MAX_OBJECT_SIZE / LEVEL_STEP / LEVEL_OVERLAP : 0;
        s->max_size = is_last ? 1e300 : MAX_OBJECT_SIZE;
        s->x_scale = (double)width / image->width;
        s->y_scale = (double)height / image->height;
        if (!search_level(s, &scan->forward, image))
            return 0;
    }
    return 1;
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

size_t facefront_workspace_size(int width, int height, size_t candidates)
{
    scanner scan;
    arena memory = {NULL, 0};
    if (width > 0)
        init_scanner(&scan, width, height, &memory);
    return ALIGNMENT + memory.used + candidates * sizeof(facefront_box);
}

static int detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride, int channels,
                  float threshold, void *workspace, size_t workspace_size, facefront_box *boxes,
                  int capacity)
{
    if (width < 1 || height < 1)
        return 0;
    size_t fixed = facefront_workspace_size(width, height, 0);
    if (workspace_size < fixed)
        return -1;
    uint8_t *start = (uint8_t *)workspace + (ALIGNMENT - (uintptr_t)workspace % ALIGNMENT);
    /* Loops read to the end of a chunk. What they find there counts 0 times, so it must not be NaN. */
    FOR_EACH(k, fixed - ALIGNMENT, start[k] = 0);
    scanner scan;
    arena memory = {start, 0};
    init_scanner(&scan, width, height, &memory);
    scan.original.pixels = pixels;
    scan.original.stride = stride;
    scan.original.channels = channels;
    facefront_box *candidates = (facefront_box *)allocate(&memory, 0);
    search s = {candidates, 0, (workspace_size - fixed) / sizeof *candidates, threshold, 0, 0, 0, 0};
    if (!search_levels(&s, &scan))
        return -1;
    int objects = 0;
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
    return detect(pixels, width, height, stride, 3, threshold, workspace, workspace_size, boxes,
                  capacity);
}

int facefront_detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                     float threshold, void *workspace, size_t workspace_size,
                     facefront_box *boxes, int capacity)
{
    return detect(pixels, width, height, stride, 1, threshold, workspace, workspace_size, boxes,
                  capacity);
}
