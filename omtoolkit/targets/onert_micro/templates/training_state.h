#define ${NAME}_TARGET_SIZE $target_size /* Floats: $target. */
#define ${NAME}_BATCH_SIZE $batch_size
#define ${NAME}_EPOCHS $epochs
#define ${NAME}_WEIGHTS_BYTES $weights_bytes

struct ${name}_state {
    /* A weight-only file with the trained tensors. Store it to keep what was learned, and copy it
     * back after ${name}_init. om.load(model, wof=...) reads it too. */
    alignas(4) char weights[${NAME}_WEIGHTS_BYTES];
    onert_micro::OMConfig config;
    onert_micro::OMTrainingInterpreter interpreter;
};
