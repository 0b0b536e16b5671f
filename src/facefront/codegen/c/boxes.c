/* Candidates, and merging those that show the same object. */

typedef struct {
    double x, y, width, height, score;
} box;

typedef struct {
    box *boxes;
    size_t count, capacity;
} box_list;

static double smaller(double a, double b) { return a < b ? a : b; }
static double larger(double a, double b) { return a > b ? a : b; }

/* Returns 0 if the list is full. */
static int add_window(box_list *list, const plane *level, int x, int y, float score)
{
    double scale = level->scale;
    if (list->count == list->capacity)
        return 0;
    box window = {x * scale, y * scale, WINDOW_WIDTH * scale, WINDOW_HEIGHT * scale, score};
    list->boxes[list->count++] = window;
    return 1;
}

static int suppresses(const box *a, const box *b, double overlap, double inside)
{
    double width = smaller(a->x + a->width, b->x + b->width) - larger(a->x, b->x);
    double height = smaller(a->y + a->height, b->y + b->height) - larger(a->y, b->y);
    double shared = larger(width, 0) * larger(height, 0);
    double area = a->width * a->height, other = b->width * b->height;
    return shared > overlap * (area + other - shared)
        || shared > inside * smaller(area, other) + 1e-6;
}

/* Keeps, best first, the boxes that no better one suppresses. It does so if their intersection is
 * more than `overlap` of their union, or more than `inside` of the smaller. */
static void non_max_suppression(box_list *list, double overlap, double inside)
{
    box *boxes = list->boxes;
    for (size_t kept = 0; kept < list->count; kept++) {
        size_t best = kept, end = kept + 1;
        for (size_t k = kept + 1; k < list->count; k++)
            best = boxes[k].score > boxes[best].score ? k : best;
        box winner = boxes[best];
        boxes[best] = boxes[kept];
        boxes[kept] = winner;
        for (size_t k = kept + 1; k < list->count; k++)
            if (!suppresses(&winner, &boxes[k], overlap, inside))
                boxes[end++] = boxes[k];
        list->count = end;
    }
}
