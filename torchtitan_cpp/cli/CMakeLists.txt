# The commands are a library, so that tests can link them with another device.
file(GLOB commands CONFIGURE_DEPENDS *.cc)
list(FILTER commands EXCLUDE REGEX "/main\\.cc$")
add_library(titan_cli STATIC ${commands})
target_link_libraries(titan_cli PUBLIC titan_doctor_checks titan_generate titan_train titan_mpi titan_hub PRIVATE titan_warnings)
target_link_libraries(titan_cli PRIVATE titan_report)

add_executable(titan main.cc)
target_link_libraries(titan PRIVATE titan_cli titan_backends titan_warnings)
target_compile_definitions(titan_cli PRIVATE TITAN_VERSION="${PROJECT_VERSION}")
