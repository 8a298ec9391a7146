"""Works out the entry for a file or folder, and adds it to a YAML file."""
