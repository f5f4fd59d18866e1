/* The classes so far. The outputs behind them never win, and their labels must be 0. */
int ${name}_class_count(const ${name}_model *model);

/* It returns the new class's number, or -1 if there are $most classes already. */
int ${name}_add_class(${name}_model *model);
