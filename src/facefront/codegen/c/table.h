/* `features` are unscaled and in the order of training; only those listed above are read. There
 * are FACEFRONT_FEATURES of them, and `workspace` has room for FACEFRONT_INPUTS. */
int facefront_predict(const double *features, float *workspace, float *scores);

#if FACEFRONT_OUTPUTS == 1
/* The score alone. */
float facefront_score(const double *features, float *workspace);
#endif
