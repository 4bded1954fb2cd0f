titan_library(compile LINKS titan_device)
titan_embed(titan_compile cuda_prelude.inc)
