/* Finds objects in a color or gray image. Exported by facefront.
 *
 * C99, with no library, no heap and no global state: threads may call it at once, each with its
 * own workspace. Compile the .c file apart and #include the .h, or #include the .c in one file.
 */

#include <stddef.h>
#include <stdint.h>

typedef struct {
    float x, y, width, height; /* in pixels, from the image's top left corner; inside it */
    float score;               /* ln(1 + odds): 0.69 is even odds, and 2 is fairly sure */
    float confidence;          /* the same, from 0 to 1 */
    int class_index;           /* into facefront_class_names */
#if FACEFRONT_LANDMARKS
    float landmarks[FACEFRONT_LANDMARKS][2]; /* x and y of each of facefront_landmark_names */
#endif
} facefront_box;

/* In UTF-8. */
extern const char *const facefront_class_names[FACEFRONT_CLASSES];
#if FACEFRONT_LANDMARKS
extern const char *const facefront_landmark_names[FACEFRONT_LANDMARKS];
#endif

/* The threshold that the model was saved with. */
extern const float facefront_default_threshold;

/* Bytes of workspace for an image of this size, with room for `candidates` boxes that reach the
 * threshold before duplicates are merged. An object gives about ten. */
size_t facefront_workspace_size(int width, int height, size_t candidates);

/* Finds the objects that score at least `threshold`, and returns how many there are. The best
 * `capacity` of them are written to `boxes`, best first.
 *
 * A pixel is three bytes: red, green and blue. Rows start `stride` bytes apart. `workspace` needs
 * no alignment or clearing. Returns -1 if the workspace is too small, and never drops a candidate
 * to make it fit. */
int facefront_detect_rgb(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                         float threshold, void *workspace, size_t workspace_size,
                         facefront_box *boxes, int capacity);

/* The same for a gray image, of one byte a pixel. */
int facefront_detect(const uint8_t *pixels, int width, int height, ptrdiff_t stride,
                     float threshold, void *workspace, size_t workspace_size,
                     facefront_box *boxes, int capacity);
