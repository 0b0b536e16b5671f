/* The verifier: convolutions that score each candidate and correct its box. */

static float bilinear(const plane *level, double x, double y)
{
    x = smaller(larger(x, 0), level->width - 1);
    y = smaller(larger(y, 0), level->height - 1);
    int left = (int)x, top = (int)y;
    int a = pixel_at(level, left, top), b = pixel_at(level, left + 1, top);
    int c = pixel_at(level, left, top + 1), d = pixel_at(level, left + 1, top + 1);
    double upper = a + (b - a) * (x - left), lower = c + (d - c) * (x - left);
    return (float)(upper + (lower - upper) * (y - top));
}

static void standardize(float *crop, int size)
{
    double mean = 0, variance = 0;
    for (int k = 0; k < size; k++)
        mean += (double)crop[k] / size;
    for (int k = 0; k < size; k++)
        variance += (crop[k] - mean) * (crop[k] - mean) / size;
    double deviation = square_root(variance) + STD_FLOOR;
    for (int k = 0; k < size; k++)
        crop[k] = (float)((crop[k] - mean) / deviation);
}

/* Crops the box with its context, from the coarsest level that needs no upscaling.
 * A `direction` of -1 mirrors it. */
static void crop_box(const plane *levels, int count, const box *b, int direction, float *crop)
{
    double width = VERIFIER_CONTEXT * b->width, height = VERIFIER_CONTEXT * b->height;
    double scale = square_root(width * height / (CROP_WIDTH * CROP_HEIGHT));
    const plane *level = levels;
    while (level + 1 < levels + count && level[1].scale <= scale)
        level++;
    for (int row = 0; row < CROP_HEIGHT; row++)
        for (int column = 0; column < CROP_WIDTH; column++) {
            double across = (column + 0.5) / CROP_WIDTH - 0.5;
            double down = (row + 0.5) / CROP_HEIGHT - 0.5;
            double x = b->x + b->width / 2 + across * width * direction;
            double y = b->y + b->height / 2 + down * height;
            crop[row * CROP_WIDTH + column] =
                bilinear(level, x / level->scale - 0.5, y / level->scale - 0.5);
        }
    standardize(crop, CROP_WIDTH * CROP_HEIGHT);
}

#ifdef __cplusplus
#define RESTRICT __restrict
#else
#define RESTRICT restrict
#endif

/* Computes one pixel of a layer's output, from the inputs whose top left is `corner`. */
static void filter_cell(const convolution *layer, const float *corner, float *RESTRICT sums)
{
    const float *weights = layer->weights;
    for (int filter = 0; filter < layer->filters; filter++)
        sums[filter] = layer->bias[filter];
    for (int row = 0; row < layer->height; row++, corner += layer->input_width * layer->channels)
        for (int k = 0; k < layer->width * layer->channels; k++, weights += layer->filters)
            for (int filter = 0; filter < layer->filters; filter++)
                sums[filter] += corner[k] * weights[filter];
}

/* Runs the layers on the crop at the start of `memory`, whose two halves they use in turn. */
static const float *run_verifier(float *memory)
{
    for (int index = 0; index < LAYERS; index++) {
        const convolution *layer = &layers[index];
        const float *input = memory + index % 2 * MAX_LAYER_SIZE;
        float *output = memory + (index + 1) % 2 * MAX_LAYER_SIZE;
        for (int y = 0; y < layer->output_height; y++)
            for (int x = 0; x < layer->output_width; x++, output += layer->filters) {
                int corner = (y * layer->input_width + x) * layer->stride * layer->channels;
                filter_cell(layer, input + corner, output);
                for (int filter = 0; index + 1 < LAYERS && filter < layer->filters; filter++)
                    output[filter] = output[filter] > 0 ? output[filter] : 0;
            }
    }
    return memory + LAYERS % 2 * MAX_LAYER_SIZE;
}

static box box_around(const box *b, double right, double down, double width, double height)
{
    double x = b->x + b->width * (0.5 + right), y = b->y + b->height * (0.5 + down);
    box around = {x - width / 2, y - height / 2, width, height, b->score};
    return around;
}

/* Returns the refined box with its logit. Two `passes` average with the mirrored crop. */
static box verify(const plane *levels, int count, box b, int passes, float *memory)
{
    double scale = square_root(b.width * b.height / (WINDOW_WIDTH * WINDOW_HEIGHT));
    double result[5] = {0}; /* logit, shift right and down, log of width and height */
    b = box_around(&b, 0, 0, scale * WINDOW_WIDTH, scale * WINDOW_HEIGHT);
    for (int pass = 0; pass < passes; pass++) {
        int direction = pass ? -1 : 1;
        crop_box(levels, count, &b, direction, memory);
        const float *outputs = run_verifier(memory);
        for (int k = 0; k < 5; k++)
            result[k] += (double)outputs[k] * (k == 1 ? direction : 1) / passes;
    }
    for (int k = 1; k < 5; k++)
        result[k] = smaller(larger(result[k], -MAX_BOX_DELTA), MAX_BOX_DELTA);
    b.score = result[0];
    return box_around(&b, result[1], result[2], b.width * exponential(result[3]),
                      b.height * exponential(result[4]));
}

/* Turns candidate windows into one scored box for each object. It needs no room, so returns 1. */
static int merge(const plane *levels, int count, float *memory, box_list *candidates)
{
    size_t kept = 0;
    non_max_suppression(candidates, PROPOSAL_IOU, 1);
    for (size_t k = 0; k < candidates->count; k++) {
        candidates->boxes[kept] = verify(levels, count, candidates->boxes[k], 1, memory);
        kept += candidates->boxes[kept].score > MIN_RESCORE_LOGIT;
    }
    candidates->count = kept;
    non_max_suppression(candidates, PROPOSAL_IOU, 1);
    for (size_t k = 0; k < candidates->count; k++)
        candidates->boxes[k] = verify(levels, count, candidates->boxes[k], 1 + SYMMETRIC, memory);
    non_max_suppression(candidates, IOU_THRESHOLD, IOS_THRESHOLD);
    for (size_t k = 0; k < candidates->count; k++)
        candidates->boxes[k].score = softplus(candidates->boxes[k].score);
    return 1;
}
