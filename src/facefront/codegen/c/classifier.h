/* A network that classifies. Exported by facefront.
 *
 * C99, with no library, no heap and no global state. Compile the .c file apart and #include the
 * .h, or #include the .c in one file.
 *
 * Predicting gives the index of the class. Unless `scores` is NULL, it gets FACEFRONT_OUTPUTS
 * sums: one for each class or, for two classes, one that is over 0 for the second.
 */

#include <stddef.h>
#include <stdint.h>
