"""Programs that read stdin and write stdout, as sources and sinks. Built on the public client."""
