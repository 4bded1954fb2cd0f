// The families, each by the namespace of its file in this folder.
TITAN_FAMILY(llama)
