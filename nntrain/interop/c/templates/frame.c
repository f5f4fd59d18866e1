/* Written by nntrain $version. To change it, change the model and convert that again. */

#include "${name}.h"

#ifdef __FAST_MATH__
#error "compile this file without -ffast-math, which breaks its rounding and its checks for NaN"
#endif

$definitions
$functions
