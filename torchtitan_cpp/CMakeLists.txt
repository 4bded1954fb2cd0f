titan_subfolders()
