/* A window's preprocessing: subtract its plane, then replace each pixel by its mid-rank, from -1
 * to 1. The plane and the ranks come from the pixels inside an oval. */

#define WINDOW_PIXELS (WINDOW_WIDTH * WINDOW_HEIGHT)

/* Shell's sort. */
static void sort(float *values, int count)
{
    int gap = 1;
    while (gap < count / 3)
        gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3)
        for (int next = gap; next < count; next++) {
            float value = values[next];
            int slot = next;
            for (; slot >= gap && values[slot - gap] > value; slot -= gap)
                values[slot] = values[slot - gap];
            values[slot] = value;
        }
}

static int count_below(const float *ascending, float limit, int or_equal)
{
    int low = 0, high = OVAL_PIXELS;
    while (low < high) {
        int middle = (low + high) / 2;
        if (ascending[middle] < limit || (or_equal && ascending[middle] == limit))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The oval is symmetric, so the plane's level and two slopes can be fitted one at a time. */
static void subtract_plane(const uint8_t *pixels, ptrdiff_t stride, float *values)
{
    double level = 0, rightwards = 0, downwards = 0;
    double middle_x = (WINDOW_WIDTH - 1) / 2.0, middle_y = (WINDOW_HEIGHT - 1) / 2.0;
    for (int y = 0; y < WINDOW_HEIGHT; y++)
        for (int x = 0; x < WINDOW_WIDTH; x++) {
            int pixel = oval[y * WINDOW_WIDTH + x] * pixels[y * stride + x];
            level += pixel;
            rightwards += pixel * (x - middle_x);
            downwards += pixel * (y - middle_y);
        }
    level /= OVAL_PIXELS;
    rightwards *= SLOPE_GAIN_X;
    downwards *= SLOPE_GAIN_Y;
    for (int y = 0; y < WINDOW_HEIGHT; y++)
        for (int x = 0; x < WINDOW_WIDTH; x++)
            *values++ = (float)(pixels[y * stride + x] - level - rightwards * (x - middle_x)
                                - downwards * (y - middle_y));
}

static const float *normalize_window(const uint8_t *pixels, ptrdiff_t stride, float *workspace)
{
    float *values = workspace, *ascending = workspace + WINDOW_PIXELS;
    int inside = 0, brightest = 0;
    subtract_plane(pixels, stride, values);
    for (int k = 0; k < WINDOW_PIXELS; k++) {
        int pixel = pixels[k / WINDOW_WIDTH * stride + k % WINDOW_WIDTH];
        brightest = pixel > brightest ? pixel : brightest;
        if (oval[k])
            ascending[inside++] = values[k];
    }
    sort(ascending, OVAL_PIXELS);
    float tie = (float)(TIE_TOLERANCE * brightest); /* closer values differ by rounding alone */
    for (int k = 0; k < WINDOW_PIXELS; k++) {
        int below = count_below(ascending, values[k] - tie, 0);
        int through = count_below(ascending, values[k] + tie, 1);
        values[k] = (float)(below + through - OVAL_PIXELS) / OVAL_PIXELS;
    }
    return values;
}
