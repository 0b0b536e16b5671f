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

static void standardise(float *view, int size)
{
    double mean = 0, variance = 0;
    for (int k = 0; k < size; k++)
        mean += (double)view[k] / size;
    for (int k = 0; k < size; k++)
        variance += (view[k] - mean) * (view[k] - mean) / size;
    double spread = square_root(variance) + SPREAD_FLOOR;
    for (int k = 0; k < size; k++)
        view[k] = (float)((view[k] - mean) / spread);
}

/* The box and its context, from the coarsest level with a pixel for each of the view's.
 * A `direction` of -1 mirrors it. */
static void cut_view(const plane *levels, int count, const box *b, int direction, float *view)
{
    double width = VERIFIER_CONTEXT * b->width, height = VERIFIER_CONTEXT * b->height;
    double surplus = square_root(width * height / (VIEW_WIDTH * VIEW_HEIGHT));
    const plane *level = levels;
    while (level + 1 < levels + count && level[1].scale <= surplus)
        level++;
    for (int row = 0; row < VIEW_HEIGHT; row++)
        for (int column = 0; column < VIEW_WIDTH; column++) {
            double across = (column + 0.5) / VIEW_WIDTH - 0.5;
            double down = (row + 0.5) / VIEW_HEIGHT - 0.5;
            double x = b->x + b->width / 2 + across * width * direction;
            double y = b->y + b->height / 2 + down * height;
            view[row * VIEW_WIDTH + column] =
                bilinear(level, x / level->scale - 0.5, y / level->scale - 0.5);
        }
    standardise(view, VIEW_WIDTH * VIEW_HEIGHT);
}

#ifdef __cplusplus
#define RESTRICT __restrict
#else
#define RESTRICT restrict
#endif

/* One cell of a layer's output, from the inputs whose top left is `corner`. */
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

/* Runs the layers on the view at the start of `memory`, whose two halves they use in turn. */
static const float *run_verifier(float *memory)
{
    for (int index = 0; index < LAYERS; index++) {
        const convolution *layer = &layers[index];
        const float *input = memory + index % 2 * LARGEST_LAYER;
        float *output = memory + (index + 1) % 2 * LARGEST_LAYER;
        for (int y = 0; y < layer->output_height; y++)
            for (int x = 0; x < layer->output_width; x++, output += layer->filters) {
                int corner = (y * layer->input_width + x) * layer->stride * layer->channels;
                filter_cell(layer, input + corner, output);
                for (int filter = 0; index + 1 < LAYERS && filter < layer->filters; filter++)
                    output[filter] = output[filter] > 0 ? output[filter] : 0;
            }
    }
    return memory + LAYERS % 2 * LARGEST_LAYER;
}

static box box_around(const box *b, double right, double down, double width, double height)
{
    double x = b->x + b->width * (0.5 + right), y = b->y + b->height * (0.5 + down);
    box around = {x - width / 2, y - height / 2, width, height, b->score};
    return around;
}

/* The box corrected, with its log odds. Two `looks` average with the mirror image. */
static box verify(const plane *levels, int count, box b, int looks, float *memory)
{
    double scale = square_root(b.width * b.height / (WINDOW_WIDTH * WINDOW_HEIGHT));
    double verdict[5] = {0}; /* log odds, shift right and down, log of width and height */
    b = box_around(&b, 0, 0, scale * WINDOW_WIDTH, scale * WINDOW_HEIGHT);
    for (int look = 0; look < looks; look++) {
        int direction = look ? -1 : 1;
        cut_view(levels, count, &b, direction, memory);
        const float *outputs = run_verifier(memory);
        for (int k = 0; k < 5; k++)
            verdict[k] += (double)outputs[k] * (k == 1 ? direction : 1) / looks;
    }
    for (int k = 1; k < 5; k++)
        verdict[k] = smaller(larger(verdict[k], -LARGEST_CORRECTION), LARGEST_CORRECTION);
    b.score = verdict[0];
    return box_around(&b, verdict[1], verdict[2], b.width * exponential(verdict[3]),
                      b.height * exponential(verdict[4]));
}

/* Turns candidate windows into one scored box an object. It needs no room, so returns 1. */
static int merge(const plane *levels, int count, float *memory, box_list *found)
{
    size_t likely = 0;
    non_max_suppression(found, SAME_CANDIDATE, 1);
    for (size_t k = 0; k < found->count; k++) {
        found->boxes[likely] = verify(levels, count, found->boxes[k], 1, memory);
        likely += found->boxes[likely].score > WORTH_A_SECOND_LOOK;
    }
    found->count = likely;
    non_max_suppression(found, SAME_CANDIDATE, 1);
    for (size_t k = 0; k < found->count; k++)
        found->boxes[k] = verify(levels, count, found->boxes[k], SYMMETRIC ? 2 : 1, memory);
    non_max_suppression(found, SAME_OBJECT, PART_OF_OBJECT);
    for (size_t k = 0; k < found->count; k++)
        found->boxes[k].score = softplus(found->boxes[k].score);
    return 1;
}
