int ${name}_class_count(const ${name}_model *model) { return (int)model->learned.classes; }

int ${name}_add_class(${name}_model *model) {
    const int count = ${name}_class_count(model);
    if (count >= $most) return -1;
$code
    model->learned.classes += 1;
    return count;
}
