void ${name}_init(${name}_model *model) {
    memset(model, 0, sizeof *model);$first_values
}

void ${name}_predict(${name}_model *model, $parameters) {
    char *const volatile arena = (char *)&model->arena; /* Or addresses would fill the stack. */
    double fault = 0;
$code
}
