titan_test(checkpoint LINKS titan_checkpoint)
