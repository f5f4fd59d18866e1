/* Written by nntrain $version. To change it, change the model and convert that again. */

#ifndef ${NAME}_MODEL_H
#define ${NAME}_MODEL_H

#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sizes count the values of one sample. */
$macros

/* All the RAM that the model needs but for its stack: $ram bytes. The members are private. */
typedef struct {
    union { float values[$arena]; int16_t sound; double alignment; } arena;$members
} ${name}_model;

$declarations

#ifdef __cplusplus
}
#endif

#endif
