find_package(ZLIB REQUIRED)

titan_test(data LINKS titan_data ZLIB::ZLIB)
