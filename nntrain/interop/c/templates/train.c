float ${name}_train(${name}_model *model, $parameters, int count) {
    char *const volatile arena = (char *)&model->arena; /* Or addresses would fill the stack. */
    const float sample_count = (float)count;
    double fault = 0;
    float loss;
    if (count < 1 || count > ${NAME}_BATCH_SIZE) return not_a_number();
$differentiate
    memcpy(&loss, arena + $loss, sizeof loss);
    if (fault != 0 || !are_moderate(&loss, 1) || !are_moderate(model->pending, $pending)) {
        return not_a_number();
    }
$update
    model->learned.steps += 1;
    model->learned.samples += count;
    return loss;
}

void ${name}_save(const ${name}_model *model, void *bytes) {
    uint8_t *const state = (uint8_t *)bytes;
    uint32_t sum;
    memcpy(state, $heading, sizeof $heading);
    memcpy(state + sizeof $heading, &model->learned, sizeof model->learned);
    sum = checksum_of(state, ${NAME}_STATE_BYTES - sizeof sum);
    memcpy(state + ${NAME}_STATE_BYTES - sizeof sum, &sum, sizeof sum);
}

int ${name}_load(${name}_model *model, const void *bytes, size_t size) {
    const uint8_t *const state = (const uint8_t *)bytes;
    uint32_t sum;
    if (size <= sizeof sum) return ${NAME}_DAMAGED;
    memcpy(&sum, state + size - sizeof sum, sizeof sum);
    if (sum != checksum_of(state, size - sizeof sum)) return ${NAME}_DAMAGED;
    if (size != ${NAME}_STATE_BYTES || memcmp(state, $heading, sizeof $heading) != 0) {
        return ${NAME}_OTHER_MODEL;
    }
    memcpy(&model->learned, state + sizeof $heading, sizeof model->learned);
    return 0;
}
