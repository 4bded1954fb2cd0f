// The families, each by the namespace of its file in this folder.
TITAN_FAMILY(llama)
TITAN_FAMILY(qwen2)
TITAN_FAMILY(qwen3)
TITAN_FAMILY(mistral)
TITAN_FAMILY(gpt_neox)
TITAN_FAMILY(gpt2)
TITAN_FAMILY(qwen3_moe)
TITAN_FAMILY(mixtral)
