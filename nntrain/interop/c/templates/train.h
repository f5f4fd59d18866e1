#define ${NAME}_BATCH_SIZE $batch
#define ${NAME}_STATE_BYTES $state_bytes
#define ${NAME}_DAMAGED 1
#define ${NAME}_OTHER_MODEL 2

/* One update from `count` samples, 1 to the batch size. It returns their mean loss before it.
 * A bad count or index, or a step that is not finite, changes nothing and returns NaN. */
float ${name}_train(${name}_model *model, $parameters, int count);

/* Write all that the model has learned into ${NAME}_STATE_BYTES bytes. */
void ${name}_save(const ${name}_model *model, void *bytes);

/* It returns 0; or ${NAME}_DAMAGED or ${NAME}_OTHER_MODEL, and then changes nothing. */
int ${name}_load(${name}_model *model, const void *bytes, size_t size);
