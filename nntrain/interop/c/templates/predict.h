/* Call this first. It also forgets what the model has learned since. */
void ${name}_init(${name}_model *model);

/* For one sample, which is anywhere or in the model's own room. Any call may overwrite that room. */
void ${name}_predict(${name}_model *model, $parameters);
