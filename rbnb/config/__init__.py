"""Settings as users write them: the server's TOML file, and the parsing that all such files share."""
