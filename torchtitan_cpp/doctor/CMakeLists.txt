# The operation table is a library of its own, since every backend's tests link it.
set(table operation_cases.cc random_arguments.cc run_kernel.cc)
add_library(titan_doctor STATIC ${table})
target_link_libraries(titan_doctor PUBLIC titan_device PRIVATE titan_warnings)

file(GLOB checks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM checks ${table})
add_library(titan_doctor_checks STATIC ${checks})
target_link_libraries(titan_doctor_checks PUBLIC titan_doctor titan_backends titan_plan PRIVATE titan_warnings)
