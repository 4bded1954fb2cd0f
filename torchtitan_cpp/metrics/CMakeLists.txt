titan_library(metrics LINKS titan_runtime titan_config)
titan_embed(titan_metrics wandb_logger.py)
