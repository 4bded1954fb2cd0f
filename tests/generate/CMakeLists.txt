titan_test(generate LINKS titan_generate)
