/* Finds objects in a gray image. Exported by facefront.
 *
 * C99, with no library, no heap and no global state: threads may call it at once, each with its
 * own workspace. Compile the .c file apart and #include the .h, or #include the .c in one file.
 */

#include <stddef.h>
#include <stdint.h>

typedef struct {
    float x, y, width, height; /* in pixels, from the image's top left corner; inside it */
    float score;               /* positive; higher is more confident */
} facefront_box;

/* The threshold that the model was saved with. */
extern const float facefront_default_threshold;

/* Bytes of workspace for an image of this size, with room for `candidates` windows that
 * resemble an object before they are merged. Room for 4 * width * height is always enough. */
size_t facefront_workspace_size(int width, int height, size_t candidates);

/* Finds the objects that score at least `threshold`, and returns how many there are. The best
 * `capacity` of them are written to `boxes`, best first.
 *
 * Rows of `pixels` start `stride` bytes apart. `workspace` needs no alignment or clearing.
 * Returns -1 if the workspace is too small, and never drops a candidate to make it fit. */
int facefront_detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                     float threshold, void *workspace, size_t workspace_size,
                     facefront_box *boxes, int capacity);
