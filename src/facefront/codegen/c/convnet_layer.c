/* A convolution. The first entry of `layers` is a placeholder for the input image. */
typedef struct {
    int channels, buffered_rows;
    int shift; /* its cells are 1 << shift pixels apart */
    int inputs, size, stride, padding, is_head;
    int source_count, sources[MAX_SOURCES]; /* coarser ones are upsampled to the first */
    int depth;             /* weights in a filter, by column, row and input, padded to chunks */
    const weight *weights; /* in blocks of BLOCK_FILTERS filters, as `multiply` reads them */
    const float *biases, *scales; /* an output is (sum + bias) * scale */
} layer;
