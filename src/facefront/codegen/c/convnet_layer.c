/* A convolution. The first entry of `layers` is a placeholder for the input image. */
typedef struct {
    int channels, buffered_rows;
    int shift; /* its cells are 1 << shift pixels apart */
    int inputs, size, stride, padding, is_head;
    int source_count, sources[MAX_SOURCES]; /* coarser ones are upsampled to the first */
    const weight *weights; /* by block of filters, row, column, input, and filter of the block */
    const float *scales, *biases;
} layer;
