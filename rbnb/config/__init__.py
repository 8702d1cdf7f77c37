"""The server's TOML file, and the parsing that all settings files share."""
